"""What sparktf needs of Keras on PyTorch beyond its public names."""

from typing import Any

import keras


def keras_device() -> Any:
    return keras.ops.zeros(0).device


def has_unbuilt_parts(model: Any) -> bool:
    """Whether Keras's `fit` would read a batch in order to build its layers, loss or metrics."""
    parts = [*model._flatten_layers(), model._compile_loss, model._compile_metrics]
    return not all(each.built for each in parts if each is not None)


def build_as_fit_does(model: Any, data: Any) -> None:
    model._symbolic_build(data_batch=data)
