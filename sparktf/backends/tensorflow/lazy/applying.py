"""Sends a lazy table's gradient through the optimizer's own `apply`, without the table.

The optimizer gets the gradient of a small table that has only the used rows. So it scales, checks
and clips as it always does, at the cost of those rows even where it makes the gradient dense.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.lazy import optimizers
from sparktf.backends.tensorflow.lazy.table import SCOPE, LazyTable
from sparktf.backends.tensorflow.object_internals import key_of
from sparktf.backends.tensorflow.patches import tables as patches
from sparktf.backends.tensorflow.patches.replacing import Patch
from sparktf.model import state_access
from sparktf.model.libraries import is_legacy
from sparktf.model.state_access import backend_variable
from sparktf.training.idle_steps import Gradient


class Applying:
    """Sends the gradients of lazy tables to their lazy updates, for one trace of a step."""

    def __init__(self, tables: Mapping[str, tuple[Any, LazyTable]]) -> None:
        """`tables` has each lazy table with its optimizer, by the key of the table's variable."""
        self.updated: set[str] = set()
        self.with_dense_gradient: set[str] = set()
        self._tables = tables
        self._rows: dict[str, tf.Tensor] = {}  # while `apply` runs

    def in_force(self) -> Patch:
        kinds = {type(optimizer) for optimizer, _ in self._tables.values()}
        return patches.updates(kinds, self._applying, self._is_lazy, self._update)

    @contextmanager
    def _applying(
        self, optimizer: Any, gradients: Sequence[Any], variables: Iterable[Any]
    ) -> Iterator[list[Any]]:
        """Gives the gradients that the optimizer is to see."""
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        gradients, before = list(gradients), dict(self._rows)
        for at, key in enumerate(key_of(backend_variable(each)) for each in variables):
            if key in before or key not in self._tables or self._tables[key][0] is not inner:
                continue
            if isinstance(gradient := gradients[at], tf.IndexedSlices):
                self._rows[key], places = tf.unique(gradient.indices)
                shape = tf.stack([tf.size(self._rows[key]), self._width(key)])
                gradients[at] = tf.IndexedSlices(gradient.values, places, shape)
            elif gradient is not None:
                self.with_dense_gradient.add(key)
        try:
            yield gradients
        finally:
            self._rows = before

    def _width(self, key: str) -> int:
        return int(self._tables[key][1].variables[0].shape[1])

    def _is_lazy(self, variable: Any) -> bool:
        return key_of(backend_variable(variable)) in self._rows

    def _update(self, optimizer: Any, gradient: Any, variable: Any, rate: Any) -> None:
        key = key_of(backend_variable(variable))
        rows, gradient = self._rows[key], tf.cast(gradient, variable.dtype)
        if isinstance(gradient, tf.IndexedSlices):
            total, squares = (
                tf.math.unsorted_segment_sum(each, gradient.indices, tf.size(rows))
                for each in (gradient.values, tf.square(gradient.values))
            )
        else:
            total, squares = gradient, tf.square(gradient)
        step = optimizer.iterations + 1
        with tf.name_scope(SCOPE):
            self._tables[key][1].update(rows, Gradient(total, squares), rate, step)
        self.updated.add(key)


def equals_keras(optimizer: Any) -> bool:
    """Tries a few lazy steps beside Keras's own, in case its arithmetic has changed."""
    settings = optimizers.settings_of(optimizer)
    settings.update(learning_rate=0.1, name="trial")
    settings["weight_decay"] = None if optimizer.weight_decay is None else 0.5
    # One column is so small that epsilon counts.
    values = np.outer([1, 0.5, -2], [1, 10 * settings.get("epsilon", 1)]).astype("float32")

    def trained(is_lazy: bool) -> np.ndarray:
        trial = type(optimizer)(**settings)
        weight = (tf.Variable if is_legacy(trial) else keras.Variable)(np.ones((3, 2), "float32"))
        state_access.build(trial, [weight])
        table = optimizers.lazy_table(trial, weight)
        tables = {key_of(table.variables[0]): (trial, table)} if is_lazy else {}
        with Applying(tables).in_force():
            for ids in ([0, 2, 2], [1, 1, 1], [1, 1, 0]):
                gradient = tf.IndexedSlices(*map(tf.constant, (values, ids, [3, 2])))
                trial.apply_gradients([(gradient, weight)])
        table.catch_up()
        return np.stack([each.numpy() for each in table.variables])

    try:
        return np.allclose(trained(True), trained(False), rtol=1e-4, atol=0, equal_nan=True)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
