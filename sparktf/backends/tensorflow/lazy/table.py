"""A table whose unused rows fall behind, and catch up when they are next used."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from sparktf.training.idle_steps import Gradient, Rule

SCOPE = "sparktf_lazy"  # in the name of each operation that may touch a lazy table
# All rows catch up after this many steps, which bounds the history.
MOST_STEPS_BEHIND = 1 << 14
_VALUES_IN_A_SLICE = 1 << 16


class LazyTable:
    """A table with its optimizer's slots, and a record of the updates that each row has missed.

    The clock counts the updates since all rows were last up to date, and `_last` has each row's.
    The history has a line for each time on the clock, which says what the updates since then do to
    an unused row: the factor of weight decay, and the sums of `idle_steps`.
    """

    def __init__(
        self,
        weights: tf.Variable,
        slots: Sequence[tf.Variable],
        rule: Rule,
        weight_decay: Any = None,
    ) -> None:
        self.variables = [weights, *slots]
        self._rule, self._weight_decay, self._dtype = rule, weight_decay, weights.dtype
        dtype = np.dtype(weights.dtype.as_numpy_dtype)
        kernel = rule.kernel(dtype)
        assert kernel is not None
        self._window, self._terms = kernel.shape
        self._kernel = np.pad(kernel, [(0, 0), (1, 0)])
        gaps = np.arange(MOST_STEPS_BEHIND + 1)[:, None]
        self._powers = [tf.constant(each**gaps, self._dtype) for each in rule.decays(dtype)]
        self._clock = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._last = tf.Variable(tf.zeros(weights.shape[:1], tf.int64), trainable=False)
        self._history = tf.Variable(self._new_history(), trainable=False)

    def corrected(self, found: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        """Returns the true values of rows that were `found` in the table.

        It writes nothing, since the other workers look up other rows and must keep the same bits.
        """
        if not self._terms and self._weight_decay is None:
            return found
        with tf.control_dependencies([found]):  # whose error names the layer, if an id is too large
            rows, places = tf.unique(tf.reshape(ids, [-1]))
        places = tf.reshape(places, tf.shape(ids))
        slots = [_read(each, rows) for each in self.variables[1:]]
        decay, drift = self._missed(_read(self._last, rows), slots)
        change = _change(found, *(x if x is None else tf.gather(x, places) for x in (decay, drift)))
        true = found - tf.stop_gradient(change)
        true.set_shape(found.shape)
        return true

    def update(self, rows: tf.Tensor, gradient: Gradient, rate: Any, step: Any) -> None:
        """Takes the optimizer's `step`, counted from 1. The `rows` are distinct."""
        rate = tf.cast(rate, self._dtype)
        size = self._rule.step_size(tf, rate, tf.cast(step, self._dtype))
        # TensorFlow would copy the table for a lookup that was not done yet. These wait for all.
        with tf.control_dependencies([gradient.total]):
            tf.raw_ops.DisableCopyOnRead(resource=self.variables[0].handle)
        weights, slots = self._caught_up(rows)
        if self._weight_decay is not None:
            weight_decay = tf.cast(self._weight_decay, self._dtype)
            weights -= weights * weight_decay * rate
            decay = tf.cast(weight_decay, tf.float64) * tf.cast(rate, tf.float64)
            self._history.assign(self._history * (1 - decay))
        change, new_slots = self._rule.update(tf, slots, gradient, size)
        self._write(rows, [weights - change, *new_slots])
        now = self._clock + 1
        self._clock.assign(now)
        self._last.scatter_update(tf.IndexedSlices(now, rows))
        self._record(now + self._window, tf.cast(self._rule.kernel_factor(size), tf.float64))

    def catch_up(self) -> None:
        """Brings all rows up to date, a slice at a time."""
        if self._clock.numpy():
            self._catch_up_all()
            self._clock.assign(0)
            self._last.assign(tf.zeros_like(self._last))
            self._history.assign(self._new_history())

    def backlog(self) -> list[np.ndarray]:
        """Returns what it takes, besides the variables, to know the true table."""
        lines = self._window + int(self._clock.numpy()) + 1
        return [self._last.numpy().astype(np.int32), self._history.numpy()[self._window : lines]]

    def take_backlog(self, last: np.ndarray, lines: np.ndarray) -> None:
        history = self._new_history()
        history[self._window : self._window + len(lines)] = lines
        self._history.assign(history)
        self._last.assign(last.astype(np.int64))
        self._clock.assign(len(lines) - 1)

    def _new_history(self) -> np.ndarray:
        """Returns a history in which no update has happened yet.

        The first `_window` lines belong to no time, and spare the first steps a special case.
        """
        history = np.zeros((self._window + MOST_STEPS_BEHIND + 1, 1 + self._terms))
        history[:, 0] = 1
        return history

    def _record(self, newest: tf.Tensor, factor: tf.Tensor) -> None:
        """Adds this update to the earlier lines of the history, and begins the `newest`."""
        if self._terms:
            earlier = newest - np.arange(1, self._window + 1)
            self._history.scatter_add(tf.IndexedSlices(factor * self._kernel, earlier))
        if self._weight_decay is not None:
            nothing_yet = tf.one_hot([0], 1 + self._terms, dtype=tf.float64)
            self._history.scatter_update(tf.IndexedSlices(nothing_yet, newest[None]))

    def _missed(self, last: tf.Tensor, slots: list[tf.Tensor]) -> tuple[Any, Any]:
        """Returns the fraction that weight decay has taken from rows, and their drift, or None."""
        if not self._terms and self._weight_decay is None:
            return None, None
        lines = _read(self._history, last + self._window)
        decay = drift = None
        if self._weight_decay is not None:
            decay = tf.cast(1 - lines[:, :1], self._dtype)
        if self._terms:
            _, *sums = tf.split(tf.cast(lines, self._dtype), 1 + self._terms, axis=1)
            drift = self._rule.drift(tf, slots, sums)
        return decay, drift

    def _caught_up(self, rows: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        weights, *slots = (_read(each, rows) for each in self.variables)
        last = _read(self._last, rows)
        change, gaps = _change(weights, *self._missed(last, slots)), self._clock - last
        slots = [x * tf.gather(powers, gaps) for x, powers in zip(slots, self._powers, strict=True)]
        return weights if change is None else weights - change, slots

    def _write(self, rows: tf.Tensor, values: list[tf.Tensor]) -> None:
        for variable, new in zip(self.variables, values, strict=True):
            tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=new)
            # After a sparse update TensorFlow copies a variable at each read, unless told not to.
            tf.raw_ops.DisableCopyOnRead(resource=variable.handle)

    @cached_property
    def _catch_up_all(self) -> Any:
        count, width = self.variables[0].shape
        most = max(1, _VALUES_IN_A_SLICE // width)

        def one_slice(start: tf.Tensor) -> list[tf.Tensor]:
            rows = tf.range(start, tf.minimum(start + most, count))
            weights, slots = self._caught_up(rows)
            self._write(rows, [weights, *slots])
            return [start + most]

        def all_slices() -> None:
            first = [tf.constant(0, tf.int64)]
            tf.while_loop(lambda start: start < count, one_slice, first, parallel_iterations=1)

        return tf.function(all_slices, autograph=False).get_concrete_function()


def _change(weights: tf.Tensor, decay: Any, drift: Any) -> Any:
    if decay is None:
        return drift
    return weights * decay if drift is None else weights * decay + drift


def _read(variable: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Returns the rows as they are stored: unlike `tf.gather`, this is not taken for a lookup."""
    return tf.raw_ops.ResourceGather(resource=variable.handle, indices=rows, dtype=variable.dtype)
