"""Follows the axis of a batch's rows through traced operations, to tell what depends on which rows.

The code is traced at two prime numbers of rows, and never run. So an axis whose size differs
between the traces is that of the rows, and a constant that differs comes from their number.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.coupling import operation_kinds as kinds
from sparktf.model.private_names import find

_evaluated = find("tensorflow.python.framework.tensor_util:try_evaluate_constant")

PRIMES = 211, 223
GATHERED_ROWS = 227  # what the user's all_gather gives in both traces


class Dependence(Enum):
    """How a tensor depends on the rows, unless it simply has an entry for each."""

    FREE = auto()  # it is the same on every worker
    SIZE = auto()  # only on their number
    SUM = auto()  # it is the sum of its values for the shares of a batch
    MEAN = auto()  # it is their mean, weighted by the shares' rows
    BATCH = auto()  # it has the rows of all workers, within a part that gets the whole batch
    UNSEEN = auto()  # in a way that cannot be followed, within code that is trusted
    MIXED = auto()  # in any other way


FREE, SIZE, SUM, MEAN, BATCH, UNSEEN, MIXED = Dependence


@dataclass(frozen=True)
class Rows:
    """The flow of a tensor in which each entry depends on one row alone."""

    axis: int
    inner: int = 1  # how many consecutive places along the axis belong to one row


Flow = Dependence | Rows


class RowFlow:
    """Works out the flow of each tensor in a trace.

    Give it the operations in their order, each with its twin in the second trace.
    """

    def __init__(self, rows: tuple[int, int]) -> None:
        """`rows` are those of the two traces: the same multiple of each of the PRIMES."""
        self._rows = rows
        self.is_trusting = False  # whether what cannot be followed may still keep the rows apart
        self.has_whole_batch = False  # whether the operations run on the rows of all workers
        self._flows: dict[int, Flow] = {}
        self._twins: dict[int, tf.Tensor] = {}
        self._irregular: set[int] = set()  # sizes such as min(rows, 1000), which two values belie
        self._even: set[int] = set()  # tensors that are alike for all rows, and so fit any order

    def of(self, tensor: tf.Tensor) -> Flow:
        return self._flows[id(tensor)]

    def set(self, tensor: tf.Tensor, flow: Flow) -> None:
        self._flows[id(tensor)] = flow

    def pair(self, operation: tf.Operation, twin: tf.Operation) -> None:
        self._twins.update(zip(map(id, operation.outputs), twin.outputs, strict=True))

    def is_in_order(self, tensor: tf.Tensor) -> bool:
        """Returns whether joining the workers' tensors gives that of the batch."""
        found = self.of(tensor)
        return isinstance(found, Rows) and found.axis == 0 and found == self.by_shape(tensor)

    def is_sum(self, tensor: tf.Tensor) -> bool:
        return self.of(tensor) is SUM or self._grows_as(tensor, power=1)

    def axes_of_rows(self, tensor: tf.Tensor) -> list[int]:
        one, other = _sizes(tensor), _sizes(self._twins[id(tensor)])
        return [at for at, pair in enumerate(zip(one, other, strict=False)) if len(set(pair)) > 1]

    def by_shape(self, tensor: tf.Tensor) -> Flow:
        """The flow of a tensor that keeps its rows apart and in order, if it has any."""
        axes, sizes = self.axes_of_rows(tensor), _sizes(tensor)
        if not axes:
            return FREE if tensor.shape.is_fully_defined() else UNSEEN
        inner, rest = divmod(sizes[axes[0]] or 1, self._rows[0])
        is_regular = not rest and _sizes(self._twins[id(tensor)])[axes[0]] == inner * self._rows[1]
        return Rows(axes[0], inner) if len(axes) == 1 and is_regular else MIXED

    def in_doubt(self, tensor: tf.Tensor) -> Flow:
        """The flow of a result that no rule covers."""
        if not self.is_trusting:
            return MIXED
        # A vector of integers may hold positions, or the bounds of ragged rows.
        is_index = tensor.dtype.is_integer and tensor.shape.rank == 1
        found = self.by_shape(tensor)
        return found if found == Rows(0) and not is_index else UNSEEN

    def follow(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        given = set(map(self.of, operation.inputs))
        if self.has_whole_batch:
            if given <= {FREE, BATCH}:
                return BATCH if self.axes_of_rows(output) else FREE
            return self._of_totals(operation, output) if given <= {FREE, MEAN} else MIXED
        if operation.type == "Const":
            return self._of_constant(output)
        if given <= {FREE}:
            return FREE
        if given & {MIXED, BATCH}:
            return MIXED
        if operation.type == "Identity" and SIZE not in given:
            return given.pop()
        if operation.type.startswith("TensorList") and not given & {SUM, MEAN}:
            return self._of_list(operation, output)
        if operation.type in ("Shape", "ShapeN", "Size") and UNSEEN not in given:
            return SIZE
        if given <= {FREE, SIZE}:
            return self._of_size(operation, output)
        if given & {SUM, MEAN}:
            return self._of_totals(operation, output)
        return self._of_rows(operation, output)

    def _of_constant(self, tensor: tf.Tensor) -> Flow:
        twin = self._twins[id(tensor)]
        if tensor.op.get_attr("value") == twin.op.get_attr("value"):
            return FREE
        one, other = map(tf.get_static_value, (tensor, twin))
        if np.shape(one) != np.shape(other):
            return self._spread(tensor) if len(np.unique(one)) == 1 else self.in_doubt(tensor)
        return SIZE

    def _of_size(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        if operation.type.startswith(kinds.DRAWING):  # only the draws that are noted get sliced
            return MIXED
        if self.axes_of_rows(output) or not output.shape.is_fully_defined():
            values = operation.inputs[1] if operation.type == "Fill" else operation.inputs[0]
            is_even = operation.type in kinds.REPEATING and self.of(values) is FREE
            return self._spread(output) if is_even else self.in_doubt(output)
        is_regular = not any(id(each) in self._irregular for each in operation.inputs)
        if not (is_regular and kinds.is_smooth(operation)):
            self._irregular.add(id(output))
        # Such as the width that is picked from a shape.
        is_other_size = operation.type in kinds.PICKING and self._grows_as(output, 0, SIZE)
        return FREE if is_other_size else SIZE

    def _spread(self, tensor: tf.Tensor) -> Flow:
        """Notes that a tensor is alike for all rows, and returns its flow."""
        found = self.by_shape(tensor)
        self._even.add(id(tensor))
        return found if isinstance(found, Rows) else self.in_doubt(tensor)

    def _of_totals(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        """Returns the flow of a result that is computed from a sum or a mean.

        Only what is linear in a sum or a mean keeps it one.
        """
        kind, inputs = operation.type, list(operation.inputs)
        first, *others = flows = list(map(self.of, inputs))
        if kind in kinds.ADDING:
            if all(map(self.is_sum, inputs)):
                return SUM
            return MEAN if set(flows) <= {MEAN, FREE} else MIXED
        if kind in kinds.LINEAR and set(others) <= {FREE}:
            stays_whole = output.dtype.is_integer and inputs[0].dtype.is_integer
            return first if output.dtype.is_floating or stays_whole else MIXED
        if kind in kinds.MULTIPLYING and first not in (SUM, MEAN):
            inputs.reverse()
        if kind in kinds.MULTIPLYING | kinds.DIVIDING:
            total, factor = self.of(inputs[0]), inputs[1]
            if self.of(factor) is FREE:
                return total
            power = 1 if kind in kinds.DIVIDING else -1
            if total is SUM and self._grows_as(factor, power):
                return MEAN
            if total is MEAN and self._grows_as(factor, -power):
                return SUM
        return MIXED

    def _of_list(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        """Returns the flow of a result of a TensorList operation.

        A loop keeps its steps' tensors in lists. A list has the flow of its elements.
        """
        kind, flows = (
            operation.type.removeprefix("TensorList"),
            list(map(self.of, operation.inputs)),
        )
        first, is_at_free_place = flows[0], flows[1:2] == [FREE]
        if kind == "Reserve" and is_at_free_place:
            return FREE
        if kind == "SetItem" and is_at_free_place:
            return joined(first, flows[2])
        if (kind == "GetItem" and is_at_free_place) or kind in ("Stack", "FromTensor"):
            if first is FREE:
                return FREE
            shift = {"GetItem": 0, "Stack": 1, "FromTensor": -1}[kind]
            if isinstance(first, Rows) and first.axis + shift >= 0:
                return Rows(first.axis + shift, first.inner)
        return self.in_doubt(output)

    def _of_rows(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        kind, inputs = operation.type, list(operation.inputs)
        flows = list(map(self.of, inputs))
        with_rows = [(x, flow) for x, flow in zip(inputs, flows, strict=True) if type(flow) is Rows]
        shown = [output, *(each for each, _ in with_rows)]
        is_known = kinds.is_known(operation) and all(x.shape.is_fully_defined() for x in shown)
        if not (is_known and with_rows) or (UNSEEN in flows and not self.is_trusting):
            return self.in_doubt(output)
        if SIZE in flows and kind not in kinds.TAKING_SIZES:
            return MIXED
        with_rows = [each for each in with_rows if id(each[0]) not in self._even] or with_rows
        tensor, rows = with_rows[0]
        if kind == "Reshape":
            return self._reshaped(tensor, rows, output)
        axes = self.axes_of_rows(output)
        if kind == "ConcatV2" and set(flows[:-1]) == {rows} and axes == [rows.axis]:
            return rows  # also along the rows, where each comes once for each input
        if len({(each.shape[flow.axis], flow.inner) for each, flow in with_rows}) > 1:
            return MIXED
        if not axes:
            if kind == "Mean":
                return MEAN if output.dtype.is_floating else MIXED
            return SUM if kind in kinds.SUMMING else MIXED
        is_kept = len(axes) == 1 and output.shape[axes[0]] == tensor.shape[rows.axis]
        places = [flow.axis if isinstance(flow, Rows) else None for flow in flows]
        if is_kept and kinds.keeps_order(operation, places, self._is_row_count):
            return Rows(axes[0], rows.inner)
        return MIXED

    def _reshaped(self, tensor: tf.Tensor, rows: Rows, output: tf.Tensor) -> Flow:
        """Returns the flow after a Reshape. One row takes as many consecutive values as before."""
        stride = rows.inner * math.prod(tensor.shape[rows.axis + 1 :])
        for axis in self.axes_of_rows(output):
            inner, rest = divmod(stride, math.prod(output.shape[axis + 1 :]) or 1)
            if inner and not rest and output.shape[axis] % (inner * self._rows[0]) == 0:
                return Rows(axis, inner)
        return MIXED

    def _is_row_count(self, vector: tf.Tensor, at: int) -> bool:
        one, other = self._values(vector)
        return one is not None and other is not None and one[at] != other[at]

    def _grows_as(self, tensor: tf.Tensor, power: int, flow: Flow | None = None) -> bool:
        """Returns whether a tensor is a constant times the number of rows to this `power`."""
        if (flow or self.of(tensor)) is not SIZE:
            return False
        one, other = self._values(tensor)
        if one is None or other is None:
            return False
        return np.allclose(
            one / self._rows[0] ** power, other / self._rows[1] ** power, rtol=1e-6, atol=0
        )

    def _values(self, tensor: tf.Tensor) -> tuple[np.ndarray | None, np.ndarray | None]:
        if id(tensor) in self._irregular:
            return None, None
        return _evaluated(tensor), _evaluated(self._twins[id(tensor)])


def joined(one: Flow, other: Flow) -> Flow:
    """The flow of a tensor that is one of two, by a choice that is the same on every worker."""
    pair = {one, other}
    if len(pair) == 1:
        return one
    if pair & {MIXED, SUM, SIZE}:
        return MIXED
    if FREE in pair:
        return other if one is FREE else one
    return UNSEEN if UNSEEN in pair else MIXED


def _sizes(tensor: tf.Tensor) -> list[int | None]:
    return tensor.shape.as_list() if tensor.shape.rank else []
