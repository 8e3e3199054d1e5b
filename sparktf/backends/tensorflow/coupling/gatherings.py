"""Plans how a worker gives a part the whole batch, and takes its own rows of the results."""

import tensorflow as tf

from sparktf.backends.tensorflow.coupling.recording import Call
from sparktf.backends.tensorflow.coupling.row_flow import (
    BATCH,
    UNSEEN,
    RowFlow,
    Rows,
)
from sparktf.backends.tensorflow.step.whole_batch import Gathering, Handling


def gathering_for(call: Call, flow: RowFlow, rows: int) -> Gathering | None:
    """Returns how to give a part the whole batch, or None if it cannot be given that.

    `rows` is the number of rows in the trace.
    """

    def of_argument(own: list[tf.Tensor]) -> Handling | None:
        flows = list(map(flow.of, own))
        if id(own) in call.ragged and UNSEEN in flows:
            return Handling.ROWS
        if not any(isinstance(each, Rows) or each in (UNSEEN, BATCH) for each in flows):
            return Handling.AS_IT_IS
        if not all(map(flow.is_in_order, own)):
            return None
        return Handling.ROWS if any(each.consumers() for each in own) else Handling.SHAPE

    def of_result(own: list[tf.Tensor]) -> Handling | None:
        shapes = {_of_result(each, rows) for each in own}
        if id(own) in call.ragged or shapes == {Handling.ROWS}:
            return Handling.ROWS
        return Handling.AS_IT_IS if shapes <= {Handling.AS_IT_IS} else None

    found = [list(map(of_argument, call.arguments)), list(map(of_result, call.results))]
    arguments, results = ([each for each in own if each] for own in found)
    return Gathering(arguments, results) if call.may_gather and all(map(all, found)) else None


def _of_result(tensor: tf.Tensor, rows: int) -> Handling | None:
    """Returns how to handle one result of a part, or None if its shape allows no way.

    It goes by the shape in one trace alone, since the walk has not come to the tensor yet.
    """
    sizes = tensor.shape.as_list() if tensor.shape.is_fully_defined() else None
    if sizes is None or any(size and size % rows == 0 for size in sizes[1:]):
        return None
    has_rows = sizes and sizes[0] and sizes[0] % rows == 0
    return Handling.ROWS if has_rows else Handling.AS_IT_IS
