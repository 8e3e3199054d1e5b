"""Keeps the state of `tf.random` in variables, which every worker has alike and a run can save."""

from collections.abc import Collection

import tensorflow as tf

from sparktf.backends.tensorflow.patches import draws
from sparktf.backends.tensorflow.patches.replacing import Patch
from sparktf.model.private_names import find

# A tf.function would refuse a tf.Variable in any trace but its first.
_Variable = find("tensorflow.python.ops.resource_variable_ops:ResourceVariable")


class RandomCounters:
    def __init__(self, seed: int, start: int) -> None:
        """A model that is trained further gives another `start`, and so gets new numbers."""
        self._seed, self._start = seed, start
        self._made: list[tf.Variable] = []
        self._shared: dict[int | None, tf.Variable] = {}

    def in_force(self) -> Patch:
        return draws.stateful_draws(self._next)

    def among(self, used: Collection[tf.Variable]) -> list[tf.Variable]:
        """Returns the counters that run eagerly or are `used` by a graph.

        A discarded trace has made others.
        """
        kept = set(map(id, [*used, *self._shared.values()]))
        return [each for each in self._made if id(each) in kept]

    def _next(self, given: int | None) -> tf.Tensor:
        # In a graph, operations with the same seed draw the same numbers. Users rely on that to
        # flip an image and its mask alike.
        if given is None or tf.executing_eagerly():
            if given not in self._shared:
                self._shared[given] = self._new(given)
            counter = self._shared[given]
        else:
            counter = self._new(given)
        return tf.identity(counter.assign_add([0, 1]))

    def _new(self, given: int | None) -> tf.Variable:
        key = hash((self._seed, -1 if given is None else given, self._start)) % 2**31
        with tf.init_scope():
            self._made.append(_Variable([key, 0], dtype=tf.int64, trainable=False, name="seed"))
        return self._made[-1]
