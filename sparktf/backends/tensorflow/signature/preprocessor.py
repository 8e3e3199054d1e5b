"""Applies the preprocessing that a model does in its own `fit`, `evaluate` and `predict`.

Such a model, as KerasHub's tasks are, maps its method `preprocess_samples(x, y, sample_weight)`
over the batches. Calling the model does not. `own_methods.py` checks that this is all they do.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.signature import tensors
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.model.libraries import overrides
from sparktf.model.signature import ColumnSpec, Signature, assign
from sparktf.model.tasks import METHOD, has_preprocessor, is_task


def check_can_be_applied(model: keras.Model) -> None:
    """Raises if the model applies a preprocessor of its own in a way that sparktf cannot.

    The columns would not fit the model's inputs, so this is told before they are compared.
    """
    has_one = overrides(model, "predict") and callable(getattr(model, "preprocessor", None))
    if has_one and not is_task(model):
        raise SparkTFError(
            f"{type(model).__name__} applies its `preprocessor` in its own fit() and predict(), "
            "which sparktf does not call. Call the preprocessor in `preprocess` instead, and set "
            "model.preprocessor = None."
        )


def function_of(model: keras.Model) -> Callable[[Any], Any]:
    """Turns a batch of raw rows into what the model's steps get, in a graph as `Dataset.map`."""

    def apply(batch: Any) -> Any:
        x, y, weight = keras.utils.unpack_x_y_sample_weight(batch)
        # A tuple is several texts for each row, and a list would be taken for the rows.
        return getattr(model, METHOD)(tuple(x) if isinstance(x, list) else x, y, weight)

    return apply


def batch_for(model: keras.Model, batch: Any) -> Any:
    return tf.function(function_of(model))(batch) if has_preprocessor(model) else batch


def inputs_and_labels(model: keras.Model, x: Any) -> tuple[Any, Any]:
    """Returns the inputs and labels that the model's preprocessor makes of rows without labels.

    A language model's preprocessor makes labels, and others give None.
    """
    if not has_preprocessor(model):
        return x, None
    return keras.utils.unpack_x_y_sample_weight(batch_for(model, (x,)))[:2]


def inputs_for(model: keras.Model, x: Any) -> Any:
    """What the model is called on when it predicts."""
    return inputs_and_labels(model, x)[0]


def text_signature(model: keras.Model, feature_cols: ColumnSpec) -> Signature | None:
    """Returns the signature for a preprocessor that takes a text in each column, or else None.

    Only rows tell what other preprocessors take.
    """
    signature = raw_signature(feature_cols, lambda name, columns: Feed(name, columns, "string", ()))
    with suppress(Exception):
        prepare = tf.function(lambda x: inputs_for(model, x), autograph=False)
        prepare.get_concrete_function(tensors.serving_spec(signature))
        return signature
    return None


def raw_signature(
    feature_cols: ColumnSpec, feed_for: Callable[[str, tuple[str, ...]], Feed]
) -> Signature:
    """How the preprocessor gets the columns: one by itself, a list as a tuple, or a dict."""
    if isinstance(feature_cols, Mapping):
        groups = assign(feature_cols, list(feature_cols), "dict", "feature_cols", "input")
        form, named = "dict", dict(zip(feature_cols, groups, strict=True))
    else:
        form = "single" if len(feature_cols) == 1 else "list"
        named = {name: (name,) for name in feature_cols}
    return Signature(tuple(feed_for(name, columns) for name, columns in named.items()), form)
