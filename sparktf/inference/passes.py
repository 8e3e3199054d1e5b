"""One pass of Spark tasks over a staged table, with or without a TensorFlow function."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparktf._arithmetic import ceil_div
from sparktf._spark import compat, udfs
from sparktf._spark.tasks import numbered
from sparktf.backends.tensorflow.scoring import cache
from sparktf.batches.split import Split
from sparktf.columns import arrays
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import size_of
from sparktf.model.signature import Signature
from sparktf.staging.tables import Table

_VALUES_IN_A_CALL = 1 << 22


@dataclass(frozen=True)
class TablePass:
    table: Table
    split: Split | None = None  # whose validation rows are left out

    def tasks(self, spark: SparkSession) -> DataFrame:
        return numbered(spark, len(self.table.parts))

    def read(self, tasks: Iterator[pa.RecordBatch]) -> Iterator[tuple[np.ndarray, Columns]]:
        """In a task: batches, each with its rows' numbers."""
        starts = np.cumsum([0, *(sum(part.group_rows) for part in self.table.parts)])
        for part in (each for batch in tasks for each in batch.column(0).to_pylist()):
            first = starts[part]
            for columns in self.table.read_part(part):
                rows = first + np.arange(arrays.row_count(columns))
                first += len(rows)
                if self.split is not None:
                    places = np.flatnonzero(self.split.is_training(rows))
                    rows, columns = rows[places], arrays.take(columns, places)
                if len(rows):
                    yield rows, columns


@dataclass(frozen=True)
class SharedFunction:
    """A function of a model's columns, as a SavedModel that tasks load."""

    name: str
    fetch: Callable[[], bytes]
    signature: Signature
    # As for `transform`: TensorFlow chooses once for each of Spark's reused Python workers.
    use_gpu: bool
    is_local: bool

    @classmethod
    def of(
        cls,
        spark: SparkSession,
        function: Callable[[Any], Any],
        signature: Signature,
        use_gpu: bool = False,
    ) -> "SharedFunction":
        from sparktf.backends.tensorflow.saved import graph_files
        from sparktf.backends.tensorflow.signature.tensors import serving_spec

        packed = graph_files.packed(function, serving_spec(signature))
        fetch = udfs.share_bytes(spark, packed)
        return cls(uuid.uuid4().hex, fetch, signature, use_gpu, compat.is_local(spark))

    def __call__(self, columns: Columns) -> Any:
        options = self.use_gpu, self.is_local, self.signature
        serve = cache.load(self.name, self.fetch, lambda plain: plain, *options)
        from sparktf.backends.tensorflow.signature import tensors

        return serve(tensors.converted(self.signature, columns))

    def groups(self, columns: Columns) -> Iterator[np.ndarray]:
        """The places of the rows for each call: few enough, and with no need of padding."""
        features = self.signature.features
        widest = max(1, self.signature.widest, *(size_of(feed.shape) for feed in features))
        most = 1 if any(feed.ragged_rank > 1 for feed in features) else _VALUES_IN_A_CALL // widest
        ragged = [columns[feed.columns[0]] for feed in features if feed.ragged]
        for alike in arrays.of_equal_lengths(ragged, np.arange(arrays.row_count(columns))):
            yield from np.array_split(alike, ceil_div(len(alike), max(most, 1)))
