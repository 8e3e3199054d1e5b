"""The flow of rows through the calls that sparktf replaces in a step: means, gathers and draws."""

import tensorflow as tf

from sparktf.backends.tensorflow.coupling.recording import Note, Role
from sparktf.backends.tensorflow.coupling.row_flow import (
    FREE,
    GATHERED_ROWS,
    MEAN,
    MIXED,
    Flow,
    RowFlow,
    Rows,
)


def flow_after_exchange(flow: RowFlow, note: Note, result: tf.Tensor) -> Flow:
    """Returns the flow of a result for which the workers add up, gather or share a draw."""
    flows, role = list(map(flow.of, note.given)), note.role
    rows = {each for each in flows if isinstance(each, Rows)}
    if set(flows) - rows - {FREE}:
        return MIXED
    if role is Role.MOMENTS:
        return FREE
    if role is Role.GATHER:
        return FREE if rows and flow.is_in_order(note.given[0]) else MIXED
    if role in (Role.DRAW, Role.FIXED_DRAW):
        return _drawn(flow.by_shape(result), result, rows, role is Role.FIXED_DRAW)
    is_gathered = note.given[0].shape[:1] == [GATHERED_ROWS] if note.given else False
    if rows and isinstance(flows[0], Rows):
        return MEAN
    return MEAN if not rows and (is_gathered or role is Role.REDUCTION) else MIXED


def _drawn(found: Flow, result: tf.Tensor, parameters: set[Rows], is_fixed: bool) -> Flow:
    """Returns the flow of a random draw, for which the shape alone suggests `found`.

    A worker takes its slice of a draw whose first axis it does not know while tracing.
    """
    if isinstance(found, Rows):
        return found if found.axis == 0 and parameters <= {found} else MIXED
    if found is not FREE or parameters:
        return MIXED
    is_known = is_fixed or result.shape[:1] in ([1], [GATHERED_ROWS])
    return FREE if result.shape.rank == 0 or is_known else MIXED
