"""Keeps the gradient of a table whole where every worker looks up the rows of the whole batch.

Each worker would send a part of each row's gradient. But an optimizer such as Adam squares a sparse
gradient before it adds up the parts of one row. So the first worker sends all, and the rest zeros.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sparktf.model.patches import steps as patches
from sparktf.model.patches.replacing import Patch
from sparktf.training.step.share import Share


def charged_to_first_worker(share: Share) -> Patch:
    """Call it outside `share.whole()`."""
    factor = tf.math.divide_no_nan(tf.cast(share.offset == 0, tf.float64), share.fraction)
    is_inside = False

    def look_up(plain: Callable[[], Any]) -> Any:
        nonlocal is_inside
        if is_inside:  # an Embedding calls the functions
            return plain()
        is_inside = True
        try:
            rows = plain()
        finally:
            is_inside = False
        if not (isinstance(rows, tf.Tensor) and rows.dtype.is_floating):
            return rows
        frozen = tf.stop_gradient(rows)
        return frozen + (rows - frozen) * tf.cast(factor, rows.dtype)

    return patches.table_lookups(look_up)
