"""Which rows of a batch one worker has, and how it gets at the others'."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.batches.order import boundary

_SENT_AS_THEY_ARE = (tf.float32, tf.float64, tf.int64)


class Share:
    """One worker's share of the present batch.

    Its numbers are variables, so a `tf.function` that was traced once follows them.
    """

    def __init__(self, collectives: TensorCollectives) -> None:
        self.collectives = collectives
        self.is_whole = collectives.size == 1
        self.has_gathered = False  # whether the user's code may hold the rows of all workers
        self._rows = tf.Variable([1, 1, 1], dtype=tf.int64, trainable=False)

    def set_rows(self, own: tf.Tensor, held: tf.Tensor, total: tf.Tensor) -> None:
        """Sets how many rows the worker owns, how many its step holds, and the batch's total.

        With `own` at 0, the rows that the step holds are a filler, and count for nothing.
        """
        self._rows.assign(tf.stack([own, held, total]))

    @property
    def own(self) -> tf.Tensor:
        return self.total if self.is_whole else self._rows[0]

    @property
    def held(self) -> tf.Tensor:
        return self.total if self.is_whole else self._rows[1]

    @property
    def total(self) -> tf.Tensor:
        return self._rows[2]

    @property
    def offset(self) -> tf.Tensor:
        """How many rows of the batch come before these."""
        rank = 0 if self.is_whole else self.collectives.rank
        return boundary(self.total, rank, self.collectives.size)

    @property
    def has_rows(self) -> tf.Tensor:
        return self.own > 0

    @property
    def fraction(self) -> tf.Tensor:
        return self.own / self.total

    @contextmanager
    def whole(self) -> Iterator[None]:
        """Treats the share as the whole batch for as long as the block lasts.

        It is for code that gets the whole batch on every worker, and so runs as in one process.
        """
        before, self.is_whole = self.is_whole, True
        try:
            yield
        finally:
            self.is_whole = before

    def is_gathered(self, rows: Any) -> tf.Tensor:
        """Whether a tensor of this length comes from the user's `all_gather`."""
        return tf.cast(rows, tf.int64) == self.total if self.has_gathered else tf.constant(False)

    def sum(self, tensor: tf.Tensor) -> tf.Tensor:
        """Returns the sum of a tensor over the workers that have rows. It is differentiable."""
        if self.is_whole:
            return tensor
        return self.collectives.sum(tf.where(self.has_rows, tensor, tf.zeros_like(tensor)))

    def longest(self, sizes: tf.Tensor) -> tf.Tensor:
        """Returns each entry's maximum over the workers.

        A worker with a filler keeps at least its own.
        """
        if self.is_whole:
            return sizes
        return tf.maximum(sizes, tf.reduce_max(self._of_each_worker(sizes), 0))

    def pad_alike(self, data: Any) -> Any:
        """Pads tensors as one process would: to the longest row of the batch, not of the share."""
        flat = tf.nest.flatten(data)
        dense = [at for at, each in enumerate(flat) if isinstance(each, tf.Tensor)]
        varying = [at for at in dense if _varies_in_length(flat[at].shape)]
        if self.is_whole or not varying:
            return data
        shapes = [tf.shape(flat[at], tf.int64)[1:] for at in varying]
        longest = self.longest(tf.concat(shapes, 0))
        by_tensor = tf.split(longest, [each.shape[0] for each in shapes])
        for at, lengths in zip(varying, by_tensor, strict=True):
            padded = _placed(flat[at], 0, tf.shape(flat[at], tf.int64)[0], lengths)
            flat[at] = _with_row_shape(padded, flat[at])
        return tf.nest.pack_sequence_as(data, flat)

    def gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """The rows of all workers, in order, padded to the longest. Differentiable."""
        if self.is_whole:
            return tensor
        if isinstance(tensor, tf.RaggedTensor):
            lengths = list(map(self.gather, tensor.nested_row_lengths()))
            values = self.gather(tensor.flat_values)
            return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)
        if tensor.dtype == tf.string:
            return self._gather_strings(tensor)
        if tensor.dtype not in _SENT_AS_THEY_ARE:
            wide = tf.float32 if tensor.dtype.is_floating else tf.int64
            return tf.cast(self.gather(tf.cast(tensor, wide)), tensor.dtype)
        shapes = self._of_each_worker(tf.shape(tensor, tf.int64))
        rank, counts, lengths = self.collectives.rank, shapes[:, 0], tf.reduce_max(shapes, 0)[1:]
        own = tensor[tuple(map(slice, tf.unstack(shapes[rank])))]  # nothing of a filler
        # A sum of rows and zeros, whose gradient brings each worker's rows what is due to them.
        placed = _placed(own, tf.reduce_sum(counts[:rank]), tf.reduce_sum(counts), lengths)
        return self.collectives.sum(_with_row_shape(placed, tensor))

    def like_the_batch(self, tensor: tf.Tensor) -> tf.Tensor:
        """Zeros in the shape that a gather would give."""
        shape = tf.shape(tensor, tf.int64)
        rows = shape[0] // self.held * self.total
        return _with_row_shape(tf.zeros(tf.concat([[rows], shape[1:]], 0), tensor.dtype), tensor)

    def own_rows(self, tensor: Any) -> Any:
        """Returns this worker's rows of a tensor for the whole batch: the inverse of a gather.

        A worker without rows takes any for its filler.
        """
        is_ragged = isinstance(tensor, tf.RaggedTensor)
        length = tensor.nrows(tf.int64) if is_ragged else tf.shape(tensor, tf.int64)[0]
        start, for_each_row = tf.minimum(self.offset, self.total - self.held), length // self.total
        return tensor[start * for_each_row : (start + self.held) * for_each_row]

    def _gather_strings(self, tensor: tf.Tensor) -> tf.Tensor:
        """Gathers strings as Base64's letters, among which no zero can be mistaken for padding."""
        tensor = self.pad_alike(tensor)
        letters = tf.strings.unicode_decode(tf.io.encode_base64(tf.reshape(tensor, [-1])), "UTF-8")
        codes = tf.RaggedTensor.from_tensor(self.gather(letters.to_tensor()), padding=0)
        found = tf.io.decode_base64(tf.strings.unicode_encode(codes, "UTF-8"))
        found = tf.reshape(found, tf.concat([[-1], tf.shape(tensor)[1:]], 0))
        return _with_row_shape(found, tensor)

    def _of_each_worker(self, numbers: tf.Tensor) -> tf.Tensor:
        place = tf.one_hot(self.collectives.rank, self.collectives.size, dtype=tf.int64)
        return self.sum(place[:, None] * numbers)


def _varies_in_length(shape: tf.TensorShape) -> bool:
    """Returns whether a tensor of this shape may have rows of another shape on another worker."""
    return (shape.rank or 0) > 1 and (tf.executing_eagerly() or None in shape[1:])


def _placed(tensor: tf.Tensor, start: Any, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Returns the tensor placed from row `start` on, in an array of the shape (rows, *lengths).

    The rest of the array is zeros or empty strings.
    """
    before = tf.one_hot(0, tensor.shape.rank, dtype=tf.int64) * start
    after = tf.concat([[rows], lengths], 0) - tf.shape(tensor, tf.int64) - before
    zero = tf.zeros([], tensor.dtype)
    return tf.pad(tensor, tf.stack([before, after], 1), constant_values=zero)


def _with_row_shape(tensor: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tensor if tf.executing_eagerly() else tf.ensure_shape(tensor, [None, *like.shape[1:]])
