"""Gives each worker its slice of the random numbers that one process would draw for the batch.

All workers have the same seeds. A draw whose first axis is that of the rows starts where the
worker's rows start, and any other draw is the same on all workers. A part whose draws fit neither
gets the whole batch: see `coupling/judging.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow import philox
from sparktf.backends.tensorflow.patches import draws as patches
from sparktf.backends.tensorflow.patches.draws import PLAIN
from sparktf.backends.tensorflow.patches.replacing import Patch
from sparktf.backends.tensorflow.step.share import Share


@dataclass(frozen=True)
class _Slice:
    """A worker's slice along the first axis of the draw that one process makes."""

    start: tf.Tensor
    shape: tf.Tensor
    whole_shape: tf.Tensor
    static_shape: tf.TensorShape

    @property
    def begin(self) -> tf.Tensor:
        return self.start * tf.one_hot(0, self.static_shape.rank, dtype=tf.int64)

    def widened(self, parameter: Any) -> Any:
        """Extends a parameter with a value for each row to the whole batch, by adding ones."""
        values = tf.convert_to_tensor(parameter)
        if values.shape.rank != self.static_shape.rank or not values.shape.rank:
            return parameter
        if values.shape[0] != self.static_shape[0]:
            return parameter
        ends = self.whole_shape - self.shape - self.begin
        values = tf.broadcast_to(values, self.shape)
        return tf.pad(values, tf.stack([self.begin, ends], 1), constant_values=1)


class Draws:
    def __init__(self, share: Share) -> None:
        self._share = share
        self.whole_draws = 0  # traced so far. XLA would give these other numbers.

    def in_force(self) -> Patch:
        return patches.stateless_draws(**{name: getattr(self, f"_{name}") for name in PLAIN})

    def _uniform(
        self, shape: Any, seed: Any, minval: Any = 0, maxval: Any = None, dtype: Any = tf.float32
    ) -> tf.Tensor:
        kind = tf.as_dtype(dtype)
        if kind.is_floating:
            low, high = tf.cast(minval, kind), tf.cast(1 if maxval is None else maxval, kind)
            return self._sliced(philox.uniform, shape, seed, kind) * (high - low) + low
        return self._from_whole(
            shape, lambda cut: PLAIN["uniform"](cut.whole_shape, seed, minval, maxval, kind)
        )

    def _normal(
        self, shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = tf.float32
    ) -> tf.Tensor:
        values = self._sliced(philox.normal, shape, seed, tf.as_dtype(dtype))
        return _scaled(values, mean, stddev)

    def _truncated_normal(
        self, shape: Any, seed: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = tf.float32
    ) -> tf.Tensor:
        values = self._from_whole(
            shape, lambda cut: PLAIN["truncated_normal"](cut.whole_shape, seed, dtype=dtype)
        )
        return _scaled(values, mean, stddev)

    def _gamma(
        self, shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = tf.float32
    ) -> tf.Tensor:
        def draw(cut: _Slice) -> tf.Tensor:
            rate = None if beta is None else cut.widened(beta)
            return PLAIN["gamma"](cut.whole_shape, seed, cut.widened(alpha), rate, dtype)

        return self._from_whole(shape, draw)

    def _binomial(
        self, shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = tf.int32
    ) -> tf.Tensor:
        def draw(cut: _Slice) -> tf.Tensor:
            parameters = cut.widened(counts), cut.widened(probs)
            return PLAIN["binomial"](cut.whole_shape, seed, *parameters, output_dtype)

        return self._from_whole(shape, draw)

    def _categorical(
        self, logits: Any, num_samples: Any, seed: Any, dtype: Any = tf.int64
    ) -> tf.Tensor:
        def draw(cut: _Slice) -> tf.Tensor:
            ends = [cut.start, cut.whole_shape[0] - cut.shape[0] - cut.start]
            return PLAIN["categorical"](tf.pad(logits, [ends, [0, 0]]), num_samples, seed, dtype)

        return self._from_whole([tf.shape(logits)[0], num_samples], draw)

    def _sliced(self, draw: philox.Draw, shape: Any, seed: Any, dtype: tf.DType) -> tf.Tensor:
        """Draws the worker's slice alone, at only that cost, since its numbers are consecutive."""
        cut = self._slice(shape)
        first = cut.start * tf.reduce_prod(cut.shape[1:])
        return tf.ensure_shape(draw(seed, first, cut.shape, dtype), cut.static_shape)

    def _from_whole(self, shape: Any, draw: Callable[[_Slice], tf.Tensor]) -> tf.Tensor:
        self.whole_draws += 1
        cut = self._slice(shape)
        if not cut.static_shape.rank:
            return draw(cut)
        return tf.ensure_shape(tf.slice(draw(cut), cut.begin, cut.shape), cut.static_shape)

    def _slice(self, given: Any) -> _Slice:
        share, shape = self._share, _as_tensor(given)
        static = tf.TensorShape(shape) if tf.executing_eagerly() else tf.zeros(shape).shape
        # A graph leaves the number of rows open.
        rows = int(share.held) if tf.executing_eagerly() else None
        if share.is_whole or not static.rank or static[0] != rows:
            return _Slice(tf.constant(0, tf.int64), shape, shape, static)
        # Rows may have been flattened together with the axes after them.
        for_each_row = shape[0] // share.held
        has_rows = (shape[0] % share.held == 0) & ~share.is_gathered(shape[0])
        start = tf.where(has_rows, share.offset * for_each_row, 0)
        end = tf.maximum(tf.where(has_rows, share.total * for_each_row, 0), start + shape[0])
        return _Slice(start, shape, tf.concat([[end], shape[1:]], 0), static)


def _as_tensor(shape: Any) -> tf.Tensor:
    if isinstance(shape, list | tuple) and any(map(tf.is_tensor, shape)):
        return tf.stack([tf.cast(size, tf.int64) for size in shape])
    return tf.cast(shape, tf.int64) if tf.is_tensor(shape) else tf.constant(list(shape), tf.int64)


def _scaled(values: tf.Tensor, mean: Any, stddev: Any) -> tf.Tensor:
    return values * tf.cast(stddev, values.dtype) + tf.cast(mean, values.dtype)
