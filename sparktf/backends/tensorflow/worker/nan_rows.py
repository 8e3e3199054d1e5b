"""Tells a NaN that comes from a row from one that comes from training."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.signature import fixed_batch, tensors
from sparktf.batches.reader import BatchGroup
from sparktf.model.signature import Signature

_SHOWN_CHARACTERS = 200


def first_nan_row(
    untrained: keras.Model,
    signature: Signature,
    preprocess: tensors.Preprocess | None,
    groups: Iterable[BatchGroup],
) -> str | None:
    """The features of a row for which the model fails whatever its training, if there is one."""

    @tf.function(reduce_retracing=True, autograph=False)
    def are_finite(features: list[Any]) -> tf.Tensor:
        given = tensors.serving_input(signature, features)
        inputs = tensors.model_input(signature, given, preprocess)
        outputs = tf.nest.flatten(fixed_batch.predict(untrained, inputs))
        by_row = [tf.reshape(x, [tf.shape(x)[0], -1]) for x in outputs if x.dtype.is_floating]
        return tf.reduce_all([tf.reduce_all(tf.math.is_finite(x), 1) for x in by_row], 0)

    found = None
    # To the end, since reading from a stream takes all workers.
    for features in _batches(signature, groups):
        with suppress(Exception):  # the model may have no `call`
            if found is None and len(rows := np.flatnonzero(~are_finite(features).numpy())):
                pairs = zip(signature.features, features, strict=True)
                found = ", ".join(
                    f"{list(feed.columns)} = {_shown(x[rows[0]])}" for feed, x in pairs
                )
    return found


def _batches(signature: Signature, groups: Iterable[BatchGroup]) -> Iterator[list[Any]]:
    for group in groups:
        pairs = zip(signature.features, group.tensors or [], strict=False)
        features = [tensors.from_parts(feed, parts) for feed, parts in pairs]
        for end, size in zip(np.cumsum(group.sizes), group.sizes, strict=True):
            if size:
                yield [each[end - size : end] for each in features]


def _shown(row: Any) -> str:
    text = repr(row.to_list() if tensors.is_ragged(row) else np.asarray(row).tolist())
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
