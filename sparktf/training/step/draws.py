"""Gives each worker its slice of the random numbers that one process would draw for the batch.

All workers have the same seeds. A draw whose first axis is that of the rows starts where the
worker's rows start, and any other draw is the same on all workers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from sparktf.model import philox
from sparktf.model.patches import draws as patches
from sparktf.training.step.share import Share, varies_in_length


@dataclass(frozen=True)
class _Slice:
    """Of the draw that one process makes."""

    axis: int
    start: tf.Tensor  # along `axis`
    shape: tf.Tensor
    whole_shape: tf.Tensor
    static_shape: tf.TensorShape

    @property
    def begin(self) -> tf.Tensor:
        return self.start * tf.one_hot(self.axis, self.static_shape.rank, dtype=tf.int64)

    def taken(self, values: tf.Tensor, begin: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.slice(values, begin, self.shape), self.static_shape)

    def widened(self, parameter: Any) -> Any:
        """A parameter for each row, filled up with ones for the other workers' rows."""
        values = tf.convert_to_tensor(parameter)
        if values.shape.rank != self.static_shape.rank:
            return parameter
        if values.shape[self.axis] != self.static_shape[self.axis]:
            return parameter
        ends = self.whole_shape - self.shape - self.begin
        values = tf.broadcast_to(values, self.shape)
        return tf.pad(values, tf.stack([self.begin, ends], 1), constant_values=1)


class Draws:
    def __init__(self, share: Share, lengths_differ: bool) -> None:
        """`lengths_differ` is for a model that pads its rows itself, each share to its own."""
        self._share, self._lengths_differ = share, lengths_differ
        self.whole_draws = 0  # traced so far. XLA would give these other numbers.
        # For run_eagerly: by their place in a step and shape, the draws that are not for each row.
        self._place = 0
        self._fixed: set[tuple[int, ...]] = set()

    @contextmanager
    def in_force(self) -> Iterator[None]:
        self._place = 0
        with patches.stateless_draws(
            uniform=self._uniform,
            normal=self._normal,
            truncated_normal=self._truncated_normal,
            gamma=self._gamma,
            binomial=self._binomial,
            categorical=self._categorical,
        ):
            yield

    def _uniform(
        self, shape: Any, seed: Any, minval: Any = 0, maxval: Any = None, dtype: Any = tf.float32
    ) -> tf.Tensor:
        kind = tf.as_dtype(dtype)
        if kind.is_floating:
            low, high = tf.cast(minval, kind), tf.cast(1 if maxval is None else maxval, kind)
            return self._sliced(philox.uniform, shape, seed, kind) * (high - low) + low
        return self._from_whole(
            shape, lambda cut: patches.plain_uniform(cut.whole_shape, seed, minval, maxval, kind)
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
            shape, lambda cut: patches.plain_truncated_normal(cut.whole_shape, seed, dtype=dtype)
        )
        return _scaled(values, mean, stddev)

    def _gamma(
        self, shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = tf.float32
    ) -> tf.Tensor:
        def draw(cut: _Slice) -> tf.Tensor:
            rate = None if beta is None else cut.widened(beta)
            return patches.plain_gamma(cut.whole_shape, seed, cut.widened(alpha), rate, dtype)

        return self._from_whole(shape, draw)

    def _binomial(
        self, shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = tf.int32
    ) -> tf.Tensor:
        def draw(cut: _Slice) -> tf.Tensor:
            parameters = cut.widened(counts), cut.widened(probs)
            return patches.plain_binomial(cut.whole_shape, seed, *parameters, output_dtype)

        return self._from_whole(shape, draw)

    def _categorical(
        self, logits: Any, num_samples: Any, seed: Any, dtype: Any = tf.int64
    ) -> tf.Tensor:
        def draw(cut: _Slice) -> tf.Tensor:
            ends = [cut.start, cut.whole_shape[0] - cut.shape[0] - cut.start]
            return patches.plain_categorical(
                tf.pad(logits, [ends, [0, 0]]), num_samples, seed, dtype
            )

        return self._from_whole([tf.shape(logits)[0], num_samples], draw)

    def _sliced(self, draw: philox.Draw, shape: Any, seed: Any, dtype: tf.DType) -> tf.Tensor:
        """At the cost of the slice alone, where its numbers are consecutive."""
        cut = self._slice(shape)
        if cut.axis:
            self.whole_draws += 1
            return cut.taken(draw(seed, 0, cut.whole_shape, dtype), cut.begin)
        first = cut.start * tf.reduce_prod(cut.whole_shape[1:])
        if not self._lengths_differ or not cut.static_shape.rank:
            return tf.ensure_shape(draw(seed, first, cut.shape, dtype), cut.static_shape)
        padded = draw(seed, first, tf.concat([cut.shape[:1], cut.whole_shape[1:]], 0), dtype)
        return cut.taken(padded, tf.zeros_like(cut.shape))

    def _from_whole(self, shape: Any, draw: Callable[[_Slice], tf.Tensor]) -> tf.Tensor:
        self.whole_draws += 1
        cut = self._slice(shape)
        return cut.taken(draw(cut), cut.begin) if cut.static_shape.rank else draw(cut)

    def _slice(self, given: Any) -> _Slice:
        share, shape = self._share, _as_tensor(given)
        static = tf.TensorShape(shape) if tf.executing_eagerly() else tf.zeros(shape).shape
        whole = shape
        if self._lengths_differ and varies_in_length(static):
            whole = share.longest(shape)
        axis = self._axis_of_rows(static)
        if axis is None:
            return _Slice(0, tf.constant(0, tf.int64), shape, whole, static)
        # Rows may have been flattened together with the axes after them.
        for_each_row = shape[axis] // share.held
        has_rows = (shape[axis] % share.held == 0) & ~share.is_gathered(shape[axis])
        start = tf.where(has_rows, share.offset * for_each_row, 0)
        end = tf.maximum(tf.where(has_rows, share.total * for_each_row, 0), start + shape[axis])
        whole = tf.tensor_scatter_nd_update(whole, [[axis]], [end])
        return _Slice(axis, start, shape, whole, static)

    def _axis_of_rows(self, shape: tf.TensorShape) -> int | None:
        """A graph leaves the number of rows open. After a leading 1, an open axis is time."""
        if self._share.is_whole or not shape.rank:
            return None
        if tf.executing_eagerly():
            return 0 if self._follows_rows(shape) else None
        return list(shape).index(None) if None in shape and shape[0] != 1 else None

    def _follows_rows(self, shape: tf.TensorShape) -> bool:
        """A fixed size may equal this share's rows by chance, but not those of every step."""
        self._place += 1
        draw = (self._place, *shape)
        if shape[0] != int(self._share.held):
            self._fixed.add(draw)
        return draw not in self._fixed


def _as_tensor(shape: Any) -> tf.Tensor:
    if isinstance(shape, list | tuple) and any(map(tf.is_tensor, shape)):
        return tf.stack([tf.cast(size, tf.int64) for size in shape])
    return tf.cast(shape, tf.int64) if tf.is_tensor(shape) else tf.constant(list(shape), tf.int64)


def _scaled(values: tf.Tensor, mean: Any, stddev: Any) -> tf.Tensor:
    return values * tf.cast(stddev, values.dtype) + tf.cast(mean, values.dtype)
