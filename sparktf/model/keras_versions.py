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
    """Returns a model's inputs as a list. A subclassed model or an unbuilt Sequential has none."""
    with suppress(AttributeError, ValueError):
        return list(model.inputs or [])
    return []


def declared_input(model: keras.Model) -> Any:
    """Returns a model's inputs in the structure that it takes, or None if it states none."""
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
    """Lets the optimizer replace the weights by their moving averages, at the end of a fit."""
    if hasattr(model.optimizer, "finalize_variable_values"):
        model.optimizer.finalize_variable_values(model.trainable_weights)


def needs_numpy_2() -> bool:
    """Whether a variable's `__array__` passes NumPy copy=None."""
    return "copy" in inspect.signature(Variable.__array__).parameters


def batch_iterators(epoch_iterator: Any) -> Iterator[Any]:
    """Yields each step's iterator from the object that Keras's own `fit` takes its batches from."""
    steps = (
        epoch_iterator if hasattr(epoch_iterator, "__next__") else epoch_iterator.enumerate_epoch()
    )
    return (step[-1] for step in steps)


def pickles_layers() -> bool:
    return keras.Layer.__reduce__ is not object.__reduce__


def has_reliable_files() -> bool:
    """Tells whether this version of Keras can be trusted to load the files that it writes.

    Keras 3.2 cannot load some, such as those with a Bidirectional, or with a Lambda that has an
    output_shape. It also ignores compile=False for an .h5 file.
    """
    return Version(keras.__version__) >= Version("3.5")


def reports_step_logs() -> bool:
    """Whether `fit` reports what a custom step returns, and not always the model's metrics."""
    return Version(keras.__version__) >= Version("3.3")


def reduces_logs_apart() -> bool:
    """Tells whether Keras reduces logs in another way than predictions.

    Under a strategy, Keras 3.2 asks for the same reduction of logs and of predictions.
    """
    return Version(keras.__version__) >= Version("3.3")


def averages_over_replicas() -> bool:
    """Tells whether Keras's own `fit` averages over the replicas of a strategy."""
    return Version(keras.__version__) >= Version("3.8")


def sums_activity_penalties(model: keras.Model) -> bool:
    """Tells whether Keras sums activity penalties without dividing them by the batch's rows.

    Early versions of Keras 3 do so. Call it outside a graph.
    """
    return not is_legacy(model) and _sums_activity_penalties()


@functools.cache
def _sums_activity_penalties() -> bool:
    layer = keras.layers.Identity(activity_regularizer=keras.regularizers.L1(1.0), name="trial")
    layer(keras.ops.ones((2, 1)))
    return float(layer.losses[0]) == 2


def with_present_names(config: dict[str, Any]) -> dict[str, Any]:
    """Returns a saved config with the name that this Keras has for the orthogonal initializer.

    Keras 3.16 refuses the name under which older versions saved an LSTM's initializer.
    """
    present = json.dumps(keras.initializers.Orthogonal.__name__)
    text = json.dumps(config)
    return json.loads(
        text.replace('"class_name": "OrthogonalInitializer"', f'"class_name": {present}')
    )


def keep_best_value(callback: keras.callbacks.Callback) -> None:
    """Keeps an older EarlyStopping from resetting its `best` after its first epoch.

    Call it before restoring `best`.
    """
    if isinstance(callback, keras.callbacks.EarlyStopping) and callback.monitor_op is None:
        with suppress(AttributeError, ValueError):  # Keras reports an unknown direction itself
            callback._set_monitor_op()
