"""Predicts rows that have a padding mask in groups of similar length, without their padding."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.signature import (
    fixed_batch,
    masking,
    own_methods,
)
from sparktf.model import masks
from sparktf.model.signature import Signature

# Enough for large matrix products, and few enough for a processor's cache.
_TOKENS_IN_A_GROUP = 512
_TRIED_LENGTH = 64  # where rows have no one length


@dataclass(frozen=True)
class Trimming:
    call: Any  # a traced function of rows of any length
    mask: int  # the place of the mask among the flattened inputs
    trimmed: list[bool]  # for each of those, whether it has an entry for each token

    @classmethod
    def of(cls, model: keras.Model, signature: Signature, padded: Any) -> "Trimming | None":
        """Returns a Trimming if the model gives the same without the padding, or else None.

        It tries the model with its present weights. `padded` has its inputs' shapes and types.
        """
        if signature.is_random or any(None in each.shape for each in signature.outputs):
            return None
        mask, flat = masking.mask_position(model, padded), tf.nest.flatten(padded)
        if mask is None or fixed_batch.required_rows(model):
            return None
        trimmed = [each.shape[1:2].as_list() == [flat[mask].shape[1]] for each in flat]
        specs = [
            tf.TensorSpec([None, None, *each.shape[2:]] if is_trimmed else each.shape, each.dtype)
            for each, is_trimmed in zip(flat, trimmed, strict=True)
        ]
        with suppress(Exception):  # it may take only one length
            function = tf.function(own_methods.predictor_of(model), autograph=False)
            call = function.get_concrete_function(tf.nest.pack_sequence_as(padded, specs))
            trimming = cls(call, mask, trimmed)
            return trimming if trimming._changes_nothing(model, padded) else None
        return None

    def predict(self, inputs: Any) -> Any:
        """The model's outputs, in the order of the rows."""
        lengths = _lengths(tf.nest.flatten(inputs)[self.mask])
        order = tf.argsort(lengths, direction="DESCENDING", stable=True)
        outputs = self.call.structured_outputs

        def group(index: tf.Tensor, start: tf.Tensor, arrays: list[Any]) -> Any:
            longest = lengths[order[start]]
            end = start + tf.maximum(_TOKENS_IN_A_GROUP // tf.maximum(longest, 1), 1)
            rows = tf.nest.map_structure(partial(tf.gather, indices=order[start:end]), inputs)
            found = tf.nest.flatten(self.call(self._cut(rows, longest)))
            return index + 1, end, [a.write(index, x) for a, x in zip(arrays, found, strict=True)]

        empty = [
            tf.TensorArray(x.dtype, 0, dynamic_size=True, infer_shape=False, element_shape=x.shape)
            for x in tf.nest.flatten(outputs)
        ]
        *_, filled = tf.while_loop(
            lambda _, start, __: start < tf.size(order), group, (0, 0, empty), parallel_iterations=1
        )
        places = tf.math.invert_permutation(order)
        return tf.nest.pack_sequence_as(outputs, [tf.gather(a.concat(), places) for a in filled])

    def _cut(self, inputs: Any, length: Any) -> Any:
        pairs = zip(tf.nest.flatten(inputs), self.trimmed, strict=True)
        return tf.nest.pack_sequence_as(inputs, [x[:, :length] if cut else x for x, cut in pairs])

    def _changes_nothing(self, model: keras.Model, like: Any) -> bool:
        """Tries rows of several lengths, with zeros and with arbitrary ids under their padding."""
        flat = tf.nest.flatten(like)
        whole = flat[self.mask].shape[1] or _TRIED_LENGTH

        def outputs(arrays: list[np.ndarray], length: int) -> list[Any]:
            tensors = [tf.constant(x, each.dtype) for x, each in zip(arrays, flat, strict=True)]
            cut = self._cut(tf.nest.pack_sequence_as(like, tensors), length)
            return tf.nest.flatten(self.call(cut))

        inputs = [
            ([masks.TRIED_ROWS, *(n or whole for n in x.shape[1:])], x.dtype.name) for x in flat
        ]
        rows = masks.varied_rows(inputs, self.mask, partial(outputs, length=min(8, whole)))
        # Many rows at the whole length would take a large model a minute.
        trials = [(slice(None), *each) for each in masks.TRIED_LENGTHS if each[1] <= whole]
        trials += [(slice(1), 1, whole), (slice(1), whole - whole // 4, whole)]
        for chosen, length, longer in trials:
            padded = [each[chosen].copy() for each in rows]
            for at in np.flatnonzero(self.trimmed):
                padded[at][:: 1 if at == self.mask else 2, length:] = 0
            if not masks.agree(model, outputs(padded, length), outputs(padded, longer)):
                return False
        return True


def _lengths(mask: tf.Tensor) -> tf.Tensor:
    """How many positions of each row must be kept.

    That is all, unless its tokens come first and it has some: attention from a position that may
    see no token is spread over all positions, padding included.
    """
    is_token, whole = tf.cast(mask, tf.bool), tf.shape(mask)[1]
    counts = tf.reduce_sum(tf.cast(is_token, tf.int32), 1)
    come_first = tf.reduce_all(is_token == tf.sequence_mask(counts, whole), 1)
    return tf.where(come_first & (counts > 0), counts, whole)
