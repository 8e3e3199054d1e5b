"""Follows the axis of a batch's rows through traced code, to tell what depends on which rows.

The code is traced at two prime numbers of rows, and never run. So an axis whose size is a multiple
of the prime is that of the rows, and a constant that differs between the traces comes from their
number. Whatever is not known to keep the rows apart counts as mixing them.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import tensorflow as tf

from sparktf.model.private_names import find
from sparktf.training.step import operation_kinds as kinds

_evaluated = find("tensorflow.python.framework.tensor_util:try_evaluate_constant")


class Whole(Enum):
    """How a tensor without an axis of rows depends on them."""

    FREE = auto()  # not at all
    SIZE = auto()  # only on their number
    SUM = auto()  # it is the sum of its values for the shares of a batch
    MEAN = auto()  # it is their mean, weighted by the shares' rows
    MIXED = auto()  # in any other way. Such a tensor may also have an axis of rows


@dataclass(frozen=True)
class Rows:
    """Each entry depends on one row alone."""

    axis: int
    inner: int = 1  # how many consecutive places along the axis belong to one row


Flow = Whole | Rows


class RowFlow:
    def __init__(
        self,
        graphs: tuple[tf.Graph, tf.Graph],
        primes: tuple[int, int],
        batch: Sequence[tf.Tensor],
        totals: Collection[tf.Tensor] = (),
    ) -> None:
        """The graphs have the same operations, each at its prime number of rows.

        In the first, `batch` has the inputs, and `totals` the handles of a metric's variables.
        """
        self._primes, self._totals = primes, {each.name for each in totals}
        self._flows: dict[str, Flow] = {each.name: Rows(0) for each in batch}
        self._twins: dict[str, tf.Tensor] = {}
        self._irregular: set[str] = set()  # sizes such as min(rows, 1000), which two values belie
        pairs = zip(*(graph.get_operations() for graph in graphs), strict=True)
        for operation, twin in pairs:
            for output, other in zip(operation.outputs, twin.outputs, strict=True):
                self._twins[output.name] = other
                if output.name not in self._flows:
                    self._flows[output.name] = self._flow(operation, output)

    def of(self, tensor: tf.Tensor) -> Flow:
        return self._flows[tensor.name]

    def is_sum(self, tensor: tf.Tensor) -> bool:
        return self.of(tensor) is Whole.SUM or self._grows_as(tensor, power=1)

    def _flow(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        given = set(map(self.of, operation.inputs))
        if operation.type == "Const":
            return self._of_constant(output)
        if operation.type == "ReadVariableOp" and operation.inputs[0].name in self._totals:
            return Whole.SUM
        if given <= {Whole.FREE}:
            return Whole.FREE
        if Whole.MIXED in given:
            return Whole.MIXED
        if operation.type in ("Shape", "ShapeN", "Size"):
            return Whole.SIZE
        if given <= {Whole.FREE, Whole.SIZE}:
            return self._of_size(operation, output)
        if given & {Whole.SUM, Whole.MEAN}:
            return self._of_totals(operation, output)
        return self._of_rows(operation, output)

    def _of_constant(self, tensor: tf.Tensor) -> Flow:
        one, other = map(tf.get_static_value, (tensor, self._twins[tensor.name]))
        if np.shape(one) != np.shape(other):
            return self._new_rows(tensor) if len(np.unique(one)) == 1 else Whole.MIXED
        is_same = np.array_equal(one, other, equal_nan=tensor.dtype.is_floating)
        return Whole.FREE if is_same else Whole.SIZE

    def _of_size(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        if str(output.shape) != str(self._twins[output.name].shape):  # a rank may be unknown
            values = operation.inputs[1] if operation.type == "Fill" else operation.inputs[0]
            is_even = operation.type in kinds.REPEATING and self.of(values) is Whole.FREE
            is_drawn = operation.type.startswith(kinds.DRAWING)
            return self._new_rows(output) if is_even or is_drawn else Whole.MIXED
        is_regular = not any(each.name in self._irregular for each in operation.inputs)
        if not (is_regular and kinds.is_smooth(operation)):
            self._irregular.add(output.name)
        # Such as the width that is picked from a shape.
        is_other_size = operation.type in kinds.PICKING and self._grows_as(output, power=0)
        return Whole.FREE if is_other_size else Whole.SIZE

    def _of_totals(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        """Only what is linear in a sum or a mean keeps it one."""
        kind, inputs = operation.type, list(operation.inputs)
        first, *others = flows = list(map(self.of, inputs))
        if kind in kinds.ADDING:
            if all(map(self.is_sum, inputs)):
                return Whole.SUM
            return Whole.MEAN if set(flows) <= {Whole.MEAN, Whole.FREE} else Whole.MIXED
        if kind in kinds.LINEAR and set(others) <= {Whole.FREE}:
            stays_whole = output.dtype.is_integer and inputs[0].dtype.is_integer
            return first if output.dtype.is_floating or stays_whole else Whole.MIXED
        if kind in kinds.MULTIPLYING and first not in (Whole.SUM, Whole.MEAN):
            inputs.reverse()
        if kind in kinds.MULTIPLYING | kinds.DIVIDING:
            total, factor = self.of(inputs[0]), inputs[1]
            if self.of(factor) is Whole.FREE:
                return total
            power = 1 if kind in kinds.DIVIDING else -1
            if total is Whole.SUM and self._grows_as(factor, power):
                return Whole.MEAN
            if total is Whole.MEAN and self._grows_as(factor, -power):
                return Whole.SUM
        return Whole.MIXED

    def _of_rows(self, operation: tf.Operation, output: tf.Tensor) -> Flow:
        kind, inputs = operation.type, list(operation.inputs)
        with_rows = [(each, flow) for each in inputs if isinstance(flow := self.of(each), Rows)]
        sized = [at for at, each in enumerate(inputs) if self.of(each) is Whole.SIZE]
        is_known = all(each.shape.is_fully_defined() for each in [output, *inputs[:1]])
        if (sized and kind not in kinds.TAKING_SIZES) or not is_known:
            return Whole.MIXED
        tensor, rows = with_rows[0]
        if kind == "Reshape":
            return self._reshaped(tensor, rows, output)
        if len({(each.shape[flow.axis], flow.inner) for each, flow in with_rows}) > 1:
            return Whole.MIXED
        axes = [at for at, size in enumerate(output.shape) if self._is_of_rows(size)]
        if not axes:
            if kind == "Mean":
                return Whole.MEAN if output.dtype.is_floating else Whole.MIXED
            return Whole.SUM if kind in kinds.SUMMING else Whole.MIXED
        is_kept = len(axes) == 1 and output.shape[axes[0]] == tensor.shape[rows.axis]
        places = [flow.axis if isinstance(flow := self.of(x), Rows) else None for x in inputs]
        if is_kept and kinds.keeps_order(operation, places, self._is_row_count):
            return Rows(axes[0], rows.inner)
        return Whole.MIXED

    def _reshaped(self, tensor: tf.Tensor, rows: Rows, output: tf.Tensor) -> Flow:
        """One row takes as many consecutive values as before."""
        stride = rows.inner * math.prod(tensor.shape[rows.axis + 1 :])
        for axis, size in enumerate(output.shape):
            inner, rest = divmod(stride, math.prod(output.shape[axis + 1 :]) or 1)
            if inner and not rest and size % (inner * self._primes[0]) == 0:
                return Rows(axis, inner)
        return Whole.MIXED

    def _new_rows(self, tensor: tf.Tensor) -> Flow:
        """For a tensor that is alike for all rows."""
        sizes = list(tensor.shape) if tensor.shape.is_fully_defined() else []
        axes = [at for at, size in enumerate(sizes) if self._is_of_rows(size)]
        return Rows(axes[0], sizes[axes[0]] // self._primes[0]) if len(axes) == 1 else Whole.MIXED

    def _is_of_rows(self, size: int) -> bool:
        return size > 0 and size % self._primes[0] == 0

    def _is_row_count(self, vector: tf.Tensor, at: int) -> bool:
        one, other = self._values(vector)
        return one is not None and other is not None and one[at] != other[at]

    def _grows_as(self, tensor: tf.Tensor, power: int) -> bool:
        """Whether it is a constant times that power of the number of rows."""
        if self._flows.get(tensor.name, Whole.SIZE) is not Whole.SIZE:
            return False
        one, other = self._values(tensor)
        if one is None or other is None:
            return False
        first, second = self._primes
        return np.allclose(one / first**power, other / second**power, rtol=1e-6, atol=0)

    def _values(self, tensor: tf.Tensor) -> tuple[np.ndarray | None, np.ndarray | None]:
        if tensor.name in self._irregular:
            return None, None
        return _evaluated(tensor), _evaluated(self._twins[tensor.name])
