"""Keeps the zeros with which sparktf pads labels out of losses and metrics."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import keras
import torch

from sparktf.backends.torch import arrays
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import is_keras_own, mask_of
from sparktf.model.libraries import overrides
from sparktf.model.reachable import reachable
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets

_READING_LABELS = ("compute_loss", "compute_metrics", "train_step", "test_step")


def check(model: keras.Model, signature: Signature, targets: Targets) -> None:
    """Raises if labels are padded, and their padding cannot be kept out of the loss and metrics.

    Only Keras's own losses and metrics are known to treat each position by itself.
    """
    if not targets.padded:
        return
    metrics = [*reachable(getattr(model, "_compile_metrics", None))]
    code = [each if isinstance(each, FunctionType) else type(each) for each in metrics]
    outputs = signature.for_labels.outputs
    is_stock = all(map(is_keras_own, code)) and not any(
        overrides(model, x) for x in _READING_LABELS
    )
    if (
        not is_stock
        or len(outputs) != 1
        or outputs[0].loss == "other"
        or outputs[0].shape[:1] != (None,)
    ):
        raise SparkTFError(
            f"The labels in {list(targets.padded[0].columns)} vary in length. On PyTorch that "
            "needs one output with an entry for each position, and Keras's own step, loss and "
            "metrics. Otherwise pad them in `preprocess`, and return (x, y, weights) with a weight "
            "of 0 for the padding."
        )


@contextmanager
def real_positions_only(model: keras.Model, real: Any) -> Iterator[None]:
    """Hides the padding from the loss and metrics, which get each real position as a row."""
    if real is None:
        yield
        return
    (is_real,) = keras.tree.flatten(real)

    def without_padding(method: Any) -> Any:
        def call(x: Any, y: Any, y_pred: Any, sample_weight: Any = None, **named: Any) -> Any:
            mask = mask_of(keras.tree.flatten(y_pred)[0])
            kept = is_real if mask is None else is_real & mask
            if sample_weight is not None:
                sample_weight = keras.tree.map_structure(
                    lambda each: each.reshape(len(each), -1) * torch.ones_like(kept), sample_weight
                )
            given = arrays.map_arrays(lambda each: each[kept], [y, y_pred, sample_weight])
            return method(x, *given, **named)

        return call

    names = ("compute_loss", "compute_metrics")
    vars(model).update({name: without_padding(getattr(model, name)) for name in names})
    try:
        yield
    finally:
        for name in names:
            del vars(model)[name]
