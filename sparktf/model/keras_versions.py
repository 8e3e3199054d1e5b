"""Everything that differs between versions of Keras, beyond `libraries` and `state_access`."""

import functools
import inspect
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import keras
from packaging.version import Version

from sparktf.model.libraries import is_legacy

# Before Keras 3.7, keras.Variable is a subclass that no layer's weights belong to.
Variable: Any = keras.Variable.__base__


def stated_inputs(model: keras.Model) -> list[keras.KerasTensor]:
    """Empty for a subclassed model, and for a Sequential that has not been built."""
    with suppress(AttributeError, ValueError):
        return list(model.inputs or [])
    return []


def declared_input(model: keras.Model) -> Any:
    """A model's inputs, in the structure that it takes them. None if it does not state them."""
    stated = stated_inputs(model)
    if not stated:
        return None
    # A Sequential has no `input` until it is called on a symbolic tensor.
    with suppress(AttributeError, ValueError):
        return model.input
    return stated[0] if len(stated) == 1 else stated


def declared_output(model: keras.Model) -> Any:
    with suppress(AttributeError, ValueError):
        return model.output
    return None


def dtype_of(tensor: keras.KerasTensor) -> str:
    return getattr(tensor.dtype, "name", tensor.dtype)


def is_compiled(model: keras.Model) -> bool:
    return model._is_compiled if is_legacy(model) else model.compiled


def steps_per_execution(model: keras.Model) -> int:
    return (
        int(model._steps_per_execution.numpy()) if is_legacy(model) else model.steps_per_execution
    )


def has_16_bits(layer: keras.Layer) -> bool:
    return (layer.compute_dtype or "").endswith("16")


def averages_weights_by_row(metric: keras.Metric) -> bool:
    """Whether a Mean takes a row's weight as the mean of those of its positions."""
    return not is_legacy(metric)


def can_hold_back_updates(model: keras.Model) -> bool:
    """Whether a step can be compiled in two parts, around the exchange of its gradients."""
    return not is_legacy(model)


def finalize_weights(model: keras.Model) -> None:
    """At the end of a fit, an optimizer may replace them by their moving averages."""
    if hasattr(model.optimizer, "finalize_variable_values"):
        model.optimizer.finalize_variable_values(model.trainable_weights)


def needs_numpy_2() -> bool:
    """Whether a variable's `__array__` passes NumPy copy=None."""
    return "copy" in inspect.signature(Variable.__array__).parameters


def batch_iterators(epoch_iterator: Any) -> Iterator[Any]:
    """Of the object that Keras's own `fit` takes its batches from."""
    steps = (
        epoch_iterator if hasattr(epoch_iterator, "__next__") else epoch_iterator.enumerate_epoch()
    )
    return (step[-1] for step in steps)


def pickles_layers() -> bool:
    return keras.Layer.__reduce__ is not object.__reduce__


def has_reliable_files() -> bool:
    """Keras 3.2 writes some that it cannot load, and ignores compile=False for an .h5 file.

    Among them are those with a Bidirectional, or with a Lambda that has an output_shape.
    """
    return Version(keras.__version__) >= Version("3.5")


def reports_step_logs() -> bool:
    """Whether `fit` reports what a custom step returns, and not always the model's metrics."""
    return Version(keras.__version__) >= Version("3.3")


def reduces_logs_apart() -> bool:
    """Under a strategy, Keras 3.2 asks for the same reduction of logs and of predictions."""
    return Version(keras.__version__) >= Version("3.3")


def averages_over_replicas() -> bool:
    """Whether Keras's own `fit` does, under a strategy."""
    return Version(keras.__version__) >= Version("3.8")


def sums_activity_penalties(model: keras.Model) -> bool:
    """Early versions of Keras 3 do not divide them by the batch's rows. Call it outside a graph."""
    return not is_legacy(model) and _sums_activity_penalties()


@functools.cache
def _sums_activity_penalties() -> bool:
    layer = keras.layers.Identity(activity_regularizer=keras.regularizers.L1(1.0), name="trial")
    layer(keras.ops.ones((2, 1)))
    return float(layer.losses[0]) == 2


def with_present_names(config: dict[str, Any]) -> dict[str, Any]:
    """Keras 3.16 refuses the name under which older versions saved an LSTM's initializer."""
    present = json.dumps(keras.initializers.Orthogonal.__name__)
    text = json.dumps(config)
    return json.loads(
        text.replace('"class_name": "OrthogonalInitializer"', f'"class_name": {present}')
    )


def keep_best_value(callback: keras.callbacks.Callback) -> None:
    """Before restoring its `best`, which an older EarlyStopping resets after its first epoch."""
    if isinstance(callback, keras.callbacks.EarlyStopping) and callback.monitor_op is None:
        with suppress(AttributeError, ValueError):  # Keras reports an unknown direction itself
            callback._set_monitor_op()
