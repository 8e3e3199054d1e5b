"""Feeds the workers from a tf.data pipeline.

Rank 0 runs the pipeline and sends each batch to the others, and each worker takes its share. Were
every worker to run its own copy, any randomness that no seed reaches would make their rows overlap.
"""

import pickle
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from sparktf.batches.order import Position, Schedule, boundary
from sparktf.batches.reader import BatchGroup, Reader, ReadingPlan
from sparktf.columns import in_memory
from sparktf.columns.arrays import row_count
from sparktf.columns.in_memory import Named
from sparktf.errors import SparkTFError
from sparktf.exchange.collectives import Collectives
from sparktf.store.sealed import SealedFile

_MESSAGE_BYTES = 4 << 20
_MESSAGE_BATCHES = 64


@dataclass(frozen=True)
class Stream:
    make: SealedFile  # a pickled function that returns the batched Dataset
    steps: int  # in an epoch, or in one evaluation
    rewinds: bool  # whether each pass takes the first `steps` batches


@dataclass(frozen=True)
class StreamPlan:
    """Says how to read rows when the training or the validation set comes from a stream.

    For such a set, `staged` holds only the first batch.
    """

    staged: ReadingPlan
    training: Stream | None
    validation: Stream | None


Reading = ReadingPlan | StreamPlan


def open_readers(reading: Reading, collectives: Collectives) -> tuple[Reader, Reader | None]:
    if isinstance(reading, ReadingPlan):
        return reading.open(collectives.rank, collectives.size)
    training, validation = open_readers(reading.staged, collectives)
    if reading.training:
        training = StreamReader(training, reading.training, collectives)
    if reading.validation and validation:
        validation = StreamReader(validation, reading.validation, collectives)
    return training, validation


def restore_dataset(graph: bytes, structure: object) -> tf.data.Dataset:
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    return tf.data.experimental.from_variant(variant, structure)


class StreamReader(Reader):
    def __init__(self, sample: Reader, stream: Stream, collectives: Collectives) -> None:
        self._stream, self._collectives = stream, collectives
        schedule = replace(sample.schedule, rows=stream.steps * sample.schedule.batch_size)
        super().__init__(sample._source, schedule, None, collectives.rank, collectives.size)

    def seek(self, schedule: Schedule, position: Position) -> None:
        super().seek(schedule, position)
        self._batches = self._pipeline(position.passes * schedule.steps + position.steps)
        self._received: deque[Named] = deque()

    def _next_group(self, most: int) -> BatchGroup:
        if not self._received:
            self._received.extend(self._share_next_batches())
        batch = self._received.popleft()
        total = row_count(batch)
        start, end = (boundary(total, rank, self._workers) for rank in (self._rank, self._rank + 1))
        columns = in_memory.to_columns(batch, start, end) if end > start else None
        tensors = [feed.convert(columns) for feed in self._source.layout.feeds] if columns else None
        return BatchGroup(tensors, np.array([end - start]), np.array([total]))

    def _pipeline(self, done: int) -> Iterator[Named]:
        dataset = pickle.loads(self._stream.make.read())()
        if self._stream.rewinds:
            dataset = dataset.take(self._stream.steps)
        for element in dataset.repeat().skip(done).prefetch(tf.data.AUTOTUNE).as_numpy_iterator():
            batch = in_memory.name_parts(element)[0]
            if row_count(batch):
                yield batch
        raise SparkTFError("The dataset has no more rows here. Check that workers see its files.")

    def _share_next_batches(self) -> list[Named]:
        if self._workers == 1:
            return [next(self._batches)]
        batches: list[Named] = []
        size = 0
        while self._rank == 0 and size < _MESSAGE_BYTES and len(batches) < _MESSAGE_BATCHES:
            batches.append(next(self._batches))
            size += sum(array.nbytes for array in batches[-1].values())
        message = pickle.dumps(batches) if self._rank == 0 else b""
        length = int(self._collectives.sum_arrays([len(message)])[0])
        padded = message.ljust(length, b"\0")  # the other ranks must give an array of that size
        return pickle.loads(self._collectives.broadcast(np.frombuffer(padded, np.uint8)).tobytes())
