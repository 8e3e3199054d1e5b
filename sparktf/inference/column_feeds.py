"""What a `preprocess` that has never been trained with gets, told from a DataFrame."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparktf._spark.tasks import SparkAction
from sparktf.columns import arrays
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import Feed, Shape, joined_shape
from sparktf.columns.spark_columns import FrameColumns, InSql, Resolved
from sparktf.errors import SparkTFError
from sparktf.model.signature import ColumnSpec, flat_columns

_SAMPLE_ROWS = 200


def feeds_of(
    frame: DataFrame, feature_cols: ColumnSpec, window: Mapping[str, Any] | None = None
) -> list[Feed]:
    columns, feeds = FrameColumns(frame), []
    steps = (window["length"],) if window else ()
    for name in flat_columns(feature_cols):
        column = columns.resolve(name)
        shape = steps + _shape(frame, column)
        feeds.append(
            Feed(name, (name,), column.type.dtype, shape, None in shape, types=(column.type,))
        )
    return feeds


def sample_of(
    frame: DataFrame, feature_cols: ColumnSpec, window: Mapping[str, Any] | None
) -> Columns:
    """Gives some complete rows, for a `preprocess` that can only be known by running it."""
    names, columns = flat_columns(feature_cols), FrameColumns(frame)
    sql = InSql.of(frame, [columns.resolve(name) for name in names])
    batches = []
    if not frame.isStreaming:
        sample = sql.frame.selectExpr(*sql.names).dropna().limit(_SAMPLE_ROWS)
        found = SparkAction(sample, list, "sparktf: looking at rows", libraries=False).result()
        batches = [batch for each in found for batch in each if len(batch)]
    if not batches:
        raise SparkTFError(
            "This model has to try `preprocess` on some rows. First call its transform on a "
            "DataFrame that has complete rows and is no stream."
        )
    cells = batches[0].columns
    if window:  # only shapes matter, so a window may repeat one row
        length = window["length"]
        repeated = np.repeat(np.arange(len(batches[0])), length)
        cells = [pa.FixedSizeListArray.from_arrays(each.take(repeated), length) for each in cells]
    return dict(zip(names, cells, strict=True))


def _shape(frame: DataFrame, column: Resolved) -> Shape:
    """Finds the shape of a column's rows from a sample, since a schema has no lengths.

    As in a fit, arrays of one length are dense, and others ragged.
    """
    unknown: Shape = (None,) * column.type.depth
    if not unknown or frame.isStreaming:
        return unknown
    sql = InSql.of(frame, [column])
    sample = sql.frame.selectExpr(*sql.names).dropna().limit(_SAMPLE_ROWS)
    found = SparkAction(sample, _shapes, "sparktf: looking at lengths", libraries=False).result()
    shapes = {shape for each in found for shape in each}
    return shapes.pop() if len(shapes) == 1 else unknown


def _shapes(batches: Iterator[pa.RecordBatch]) -> list[Shape]:
    return [joined_shape([""], [arrays.extents(batch.column(0))]) for batch in batches]
