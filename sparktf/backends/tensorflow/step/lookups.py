"""Keeps the gradient of a table whole where every worker looks up the rows of the whole batch.

Each worker would send a part of each row's gradient. But an optimizer such as Adam squares a sparse
gradient before it adds up the parts of one row. So the first worker sends all, and the rest zeros.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.backends.tensorflow.patches.replacing import Patch
from sparktf.backends.tensorflow.step import padding
from sparktf.backends.tensorflow.step.share import Share


class Lookups:
    """For one call of a part that gets the whole batch. Make it outside `share.whole()`."""

    def __init__(self, share: Share) -> None:
        self._share, self._fraction = share, share.fraction
        self._is_first = share.collectives.rank == 0
        self._is_inside = self._has_any = False

    def charged_to_first_worker(self) -> Patch:
        return patches.table_lookups(self._look_up)

    def with_even_gradients(self, results: Any) -> Any:
        """Gives each worker its fraction of the results' gradient, which the first scales up."""

        @tf.custom_gradient
        def evened(tensor: tf.Tensor) -> Any:
            def gradient(own: Any) -> tf.Tensor:
                total = self._share.collectives.sum(tf.convert_to_tensor(own))
                return total * tf.cast(self._fraction, total.dtype)

            return tf.identity(tensor), gradient

        def one(tensor: Any) -> Any:
            return evened(tensor) if _is_float(tensor) else tensor

        def with_attachments(value: Any) -> Any:
            return padding.map_rows(one, value) if getattr(value, "ndim", 0) else one(value)

        return tf.nest.map_structure(with_attachments, results) if self._has_any else results

    def _look_up(self, plain: Callable[[], Any]) -> Any:
        if self._is_inside:  # an Embedding calls the functions
            return plain()
        self._is_inside = True
        try:
            rows = plain()
        finally:
            self._is_inside = False
        if not _is_float(rows):
            return rows
        self._has_any, frozen = True, tf.stop_gradient(rows)
        factor = 1 / self._fraction if self._is_first else 0.0
        return frozen + (rows - frozen) * tf.cast(factor, rows.dtype)


def _is_float(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype.is_floating
