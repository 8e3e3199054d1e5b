"""Sums the workers' gradients: dense ones packed into one all-reduce, sparse ones in one gather."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.model.keras_internals import all_layers
from sparktf.model.libraries import is_a
from sparktf.model.state_access import weights_of

# A larger model is sent in several buffers, the last layers first, while the rest is computed. The
# first is small, to set out early. Each may hold twice the one before, to save round trips.
_FIRST_BUFFER_VALUES = 1 << 18
_MOST_BUFFER_VALUES = 1 << 22


@dataclass(frozen=True)
class _Dense:
    index: int
    shape: tf.TensorShape
    dtype: tf.DType
    addend: int  # which of the gradient's `_addends` it is
    is_half: bool


class GradientBuffers:
    """Packs, sends and unpacks one list of gradients.

    Packing is apart from sending, because XLA cannot send.
    """

    def __init__(
        self,
        collectives: TensorCollectives,
        gradients: Sequence[Any],
        variables: Sequence[Any],
        is_shared: Callable[[Any], bool] = lambda table: False,
    ) -> None:
        """`is_shared` tells a table in which every worker has looked up the same rows.

        The workers' parts of such a row's gradient are added, and not listed one after another:
        Adam squares a sparse gradient, and clipping measures it, before they merge its entries.
        """
        self._collectives = collectives
        self._shapes = [tf.TensorShape(variable.shape) for variable in variables]
        wide = any(each is not None and each.dtype == tf.float64 for each in gradients)
        self._dtype = tf.float64 if wide else tf.float32
        sparse = [at for at, each in enumerate(gradients) if _is_sparse(each)]
        self._shared = [at for at in sparse if is_shared(variables[at])]
        self._sparse = [at for at in sparse if at not in self._shared]
        self._groups: list[list[_Dense]] = []
        room = 0
        for index, gradient in reversed(list(enumerate(gradients))):
            if gradient is None or _is_sparse(gradient):
                continue
            if room <= 0:
                room = min(_FIRST_BUFFER_VALUES << len(self._groups), _MOST_BUFFER_VALUES)
                self._groups.append([])
            shape = self._shapes[index]
            for at, each in enumerate(_addends(gradient)):
                self._groups[-1].append(_Dense(index, shape, gradient.dtype, at, _is_half(each)))
                room -= shape.num_elements()

    def pack(self, gradients: Sequence[Any], has_rows: tf.Tensor) -> Any:
        buffers = []
        for group in self._groups:
            flat = [
                tf.reshape(_addends(gradients[x.index])[x.addend], [x.shape.num_elements()])
                for x in group
            ]
            buffer = tf.concat([tf.cast(each, self._dtype) for each in flat], 0)
            buffers.append(tf.where(has_rows, buffer, tf.zeros([], self._dtype)))
        return buffers, *([gradients[at] for at in own] for own in (self._sparse, self._shared))

    def send(self, packed: Any, has_rows: tf.Tensor) -> Any:
        def summed(own: tf.IndexedSlices) -> tf.IndexedSlices:
            values = tf.where(has_rows, tf.cast(own.values, self._dtype), 0)
            total = tf.cast(self._collectives.sum(values, bulk=True), own.dtype)
            return tf.IndexedSlices(total, own.indices, own.dense_shape)

        buffers, slices, shared = packed
        return *self._send(list(buffers), slices, has_rows), list(map(summed, shared))

    def _send(self, buffers: list[tf.Tensor], slices: Any, has_rows: tf.Tensor) -> Any:
        if not slices:
            return [self._collectives.sum(buffer, bulk=True) for buffer in buffers], []
        counts = tf.stack([tf.size(each.indices) for each in slices]) * tf.cast(has_rows, tf.int32)
        # The counts ride in the last buffer, in two halves that a float32 holds exactly.
        place = tf.one_hot(self._collectives.rank, self._collectives.size, dtype=tf.int32)
        halves = place[:, None, None] * tf.stack([counts // 65536, counts % 65536], 1)
        extra = tf.cast(tf.reshape(halves, [-1]), self._dtype)
        buffers[-1:] = [tf.concat([*buffers[-1:], extra], 0)]
        summed = [self._collectives.sum(buffer, bulk=True) for buffer in buffers]
        summed[-1], extra = tf.split(summed[-1], [-1, extra.shape[0]])
        halves = tf.reshape(tf.cast(extra, tf.int32), halves.shape)
        all_counts = halves[..., 0] * 65536 + halves[..., 1]
        return summed[: len(self._groups)], self._gather(slices, all_counts)

    def unpack(self, packed: Any) -> list[Any]:
        gradients: list[Any] = [None] * len(self._shapes)
        for group, buffer in zip(self._groups, packed[0], strict=True):
            pieces = tf.split(buffer, [each.shape.num_elements() for each in group])
            for each, piece in zip(group, pieces, strict=True):
                # A sum must overflow where one process's would: loss scaling then skips a step.
                total = tf.cast(piece, tf.float16) if each.is_half else piece
                total = tf.cast(tf.reshape(total, each.shape), each.dtype)
                gradients[each.index] = gradients[each.index] + total if each.addend else total
        for index, slices in zip(
            self._sparse + self._shared, [*packed[1], *packed[2]], strict=True
        ):
            gradients[index] = slices
        return gradients

    def _gather(self, slices: list[tf.IndexedSlices], counts: tf.Tensor) -> list[tf.IndexedSlices]:
        """Returns each sparse gradient with the entries of all workers, in the order of ranks.

        Repeated indices stay apart, as in one process: clipping and optimizers can tell.
        """
        shapes = [self._shapes[index] for index in self._sparse]
        # An index travels beside its values, its bits unchanged.
        index_width = 8 // self._dtype.size
        widths = [index_width + shape[1:].num_elements() for shape in shapes]
        own = []
        for table, each in enumerate(slices):
            bits = tf.bitcast(tf.cast(each.indices, tf.int64), self._dtype)
            values = tf.reshape(
                tf.cast(each.values, self._dtype), [-1, widths[table] - index_width]
            )
            rows = tf.concat([tf.reshape(bits, [-1, index_width]), values], 1)
            own.append(tf.reshape(rows[: counts[self._collectives.rank, table]], [-1]))
        lengths = counts * widths
        ends = tf.cumsum(lengths, axis=1)
        gathered = self._collectives.gather(tf.concat(own, 0), tf.reduce_max(ends[:, -1]))
        found = []
        for table, (each, shape) in enumerate(zip(slices, shapes, strict=True)):
            end, length = ends[:, table], lengths[:, table]
            ranks = range(self._collectives.size)
            flat = tf.concat([gathered[at, end[at] - length[at] : end[at]] for at in ranks], 0)
            bits, values = tf.split(tf.reshape(flat, [-1, widths[table]]), [index_width, -1], 1)
            indices = tf.cast(tf.reshape(tf.bitcast(bits, tf.int64), [-1]), each.indices.dtype)
            values = tf.cast(tf.reshape(values, [-1, *shape[1:]]), each.dtype)
            found.append(tf.IndexedSlices(values, indices, each.dense_shape))
        return found


def takes_several_buffers(model: keras.Model) -> bool:
    """Returns whether the model's dense gradients exceed the first buffer.

    Embeddings are left out, whose gradients are sparse.
    """
    tables = {
        id(weight)
        for layer in all_layers(model)
        if is_a(layer, "layers.Embedding")
        for weight in layer.weights
    }
    dense = [weight for weight in weights_of(model) if id(weight) not in tables]
    return sum(math.prod(weight.shape) for weight in dense) > _FIRST_BUFFER_VALUES


def _addends(gradient: tf.Tensor) -> list[tf.Tensor]:
    """Takes apart the gradient of a weight with several uses, if any is computed in float16."""
    is_sum = tf.is_symbolic_tensor(gradient) and gradient.op.type == "AddN"
    if is_sum and any(map(_is_half, gradient.op.inputs)):
        return list(gradient.op.inputs)
    return [gradient]


def _is_half(gradient: tf.Tensor) -> bool:
    """Tells whether a gradient was computed in float16, though it may have been widened since."""
    while gradient.dtype != tf.float16:
        if not (tf.is_symbolic_tensor(gradient) and gradient.op.type in ("Identity", "Cast")):
            return False
        gradient = gradient.op.inputs[0]
    return True


def _is_sparse(gradient: object) -> bool:
    return isinstance(gradient, tf.IndexedSlices)
