"""Models that work on one batch size only, such as those with a stateful recurrent layer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf._arithmetic import ceil_div
from sparktf.backends.tensorflow.patches.replacing import as_in_fit
from sparktf.backends.tensorflow.signature import preprocessor
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import all_layers
from sparktf.model.keras_versions import declared_input, stated_inputs


def required_rows(model: keras.Model) -> int | None:
    """Returns the only batch size that the model works on, or None if it takes any.

    Many models state a batch size and yet take any.
    """
    inputs = stated_inputs(model)
    rows = inputs[0].shape[0] if inputs else None
    if rows is None or _stateful_layers(model):
        return rows
    declared = declared_input(model)
    spec = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), declared)
    try:
        traced = tf.function(model, autograph=False).get_concrete_function(spec, training=False)
    except Exception:
        return rows
    shapes = [each.shape for each in tf.nest.flatten(traced.structured_outputs)]
    return rows if any(shape.rank and shape[0] for shape in shapes) else None


def predict(model: keras.Model, inputs: Any, call: Callable[[Any], Any] | None = None) -> Any:
    """Predicts any number of rows, in batches of the model's fixed size if it has one.

    Spark's rows have no order, so each starts from an empty state. `call` gives the result for one
    batch. By default that is the model's own `call`.
    """
    return predict_prepared(model, preprocessor.inputs_for(model, inputs), call)


def predict_prepared(model: keras.Model, inputs: Any, call: Callable[[Any], Any] | None) -> Any:
    """As `predict`, for inputs that have been through the model's preprocessor."""
    size = required_rows(model)
    call = call or partial(as_in_fit(model, model.__call__), training=False)
    if size is None:
        return call(inputs)

    @tf.function(autograph=False)
    def one_batch(rows: tf.Tensor) -> Any:
        for layer in _stateful_layers(model):
            layer.reset_state()
        return call(tf.nest.map_structure(lambda x: tf.gather(x, rows), inputs))

    outputs = one_batch.get_concrete_function(tf.TensorSpec([size], tf.int32)).structured_outputs
    count = tf.shape(tf.nest.flatten(inputs)[0])[0]
    filled = tf.minimum(tf.range(ceil_div(count, size) * size), count - 1)  # with the last row
    kinds = tf.nest.map_structure(lambda each: each.dtype, outputs)
    found = tf.map_fn(
        one_batch, tf.reshape(filled, [-1, size]), fn_output_signature=kinds, parallel_iterations=1
    )

    def joined(batches: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
        if like.shape[:1] != [size]:
            raise ValueError(f"it does not give a result for each row: {like}")
        rows = tf.reshape(batches, tf.concat([[-1], tf.shape(batches)[2:]], 0))[:count]
        return tf.ensure_shape(rows, [None, *like.shape[1:]])

    return tf.nest.map_structure(joined, found, outputs)


def with_rows(data: Any, rows: int) -> Any:
    """States the batch size of every tensor in `data`."""
    return tf.nest.map_structure(
        lambda each: each if each is None else tf.ensure_shape(each, [rows, *each.shape[1:]]), data
    )


def check(model: keras.Model, batch_size: int, workers: int, row_counts: Sequence[int]) -> None:
    """Raises if the model's state or fixed batch size does not allow these batches and workers.

    `row_counts` are the sizes of the sets that it is to train or evaluate on.
    """
    stateful = _stateful_layers(model)
    if stateful and workers > 1:
        raise SparkTFError(
            f"{stateful[0].name} is stateful: it carries each row's state into the next batch, "
            "which cannot be divided among workers. Use num_workers=1."
        )
    size = required_rows(model)
    if size is None:
        return
    problem = f"This model works on batches of exactly {size} rows"
    if (batch_size, workers) != (size, 1):
        raise SparkTFError(f"{problem}. Use batch_size={size} and num_workers=1.")
    for count in row_counts:
        if count % size:
            raise SparkTFError(
                f"{problem}, and {count} rows leave a last one of {count % size}. Give a multiple "
                f"of {size} rows, for training and for validation."
            )


def _stateful_layers(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in all_layers(model) if getattr(layer, "stateful", False)]
