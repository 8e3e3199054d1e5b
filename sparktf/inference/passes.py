"""One pass of Spark tasks over a staged table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparktf._arithmetic import ceil_div
from sparktf._spark.tasks import numbered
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
        """Yields, in a task, the batches of that task's parts, each with its rows' numbers."""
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


class BatchFunction(Protocol):
    """A backend's function of a model's columns, which tasks can run."""

    @property
    def signature(self) -> Signature: ...

    def __call__(self, columns: Columns) -> Any:
        """Applies the function to some rows, and raises a RowError if it fails on one."""


def groups(signature: Signature, columns: Columns) -> Iterator[np.ndarray]:
    """Yields the places of the rows for each call: few enough, and with no need of padding."""
    features = signature.features
    widest = max(1, signature.widest, *(size_of(feed.shape) for feed in features))
    most = 1 if any(feed.ragged_rank > 1 for feed in features) else _VALUES_IN_A_CALL // widest
    ragged = [columns[feed.columns[0]] for feed in features if feed.ragged]
    for alike in arrays.of_equal_lengths(ragged, np.arange(arrays.row_count(columns))):
        yield from np.array_split(alike, ceil_div(len(alike), max(most, 1)))
