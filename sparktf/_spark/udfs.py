"""Python functions over Arrow batches, alike on every version of Spark and on Spark Connect."""

import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyspark
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparktf._spark import compat

ArrowFunction = Callable[[Iterator[pa.StructArray]], Iterator[pa.StructArray]]

_RECORDS_PER_BATCH = "spark.sql.execution.arrow.maxRecordsPerBatch"
_EMBEDDED_BYTES = 1 << 20
_batch_size_lock = threading.Lock()


@contextmanager
def bounded_arrow_batches(spark: SparkSession) -> Iterator[None]:
    """Limits Arrow batches to 256 rows during the block, on classic Spark before 4.1.

    That Spark limits them by rows alone, and 10,000 images exhaust the heap.
    """
    # A Spark Connect server may refuse to set the conf.
    if compat.context_of(spark) is None or compat.version(spark) >= (4, 1):
        yield
        return
    with _batch_size_lock:
        before = str(spark.conf.get(_RECORDS_PER_BATCH))
        spark.conf.set(_RECORDS_PER_BATCH, int(before) if 0 < int(before) < 256 else 256)
        try:
            yield
        finally:
            spark.conf.set(_RECORDS_PER_BATCH, before)


@contextmanager
def without_pandas_warning() -> Iterator[None]:
    """Silences PySpark's warning about new pandas releases.

    PySpark gives it even for functions that only ever see Arrow.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield


def has_arrow_udfs(spark: SparkSession) -> bool:
    return compat.version(spark) >= (4, 1) and hasattr(F, "arrow_udf")


def apply_arrow_function(
    spark: SparkSession,
    function: ArrowFunction,
    columns: list[str],
    types: T.StructType,
    result: T.StructType,
    is_random: bool = False,
) -> Column:
    """Applies `function` as a UDF to the struct of `columns`, which are SQL expressions.

    Only those columns cross into Python.
    """
    if has_arrow_udfs(spark):

        def on_arrow(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            if is_alone:
                batches = (pa.StructArray.from_arrays([each], ["c0"]) for each in batches)
            return function(batches)

        is_alone = len(columns) == 1  # Spark would copy each row to put it in a struct
        with without_pandas_warning():
            udf = F.arrow_udf(on_arrow, result)  # type: ignore[call-overload]
            udf = udf.asNondeterministic() if is_random else udf
            return udf(F.expr(columns[0]) if is_alone else _struct(columns, types))
    return _apply_through_pandas(function, columns, types, result, is_random)


def _apply_through_pandas(
    function: ArrowFunction,
    columns: list[str],
    types: T.StructType,
    result: T.StructType,
    is_random: bool,
) -> Column:
    import pandas as pd
    from pyspark.sql.pandas.types import to_arrow_schema

    # One null turns a batch of integers into floats in pandas, so longs travel as text.
    as_text = [T.StructField(field.name, _longs_as_text(field.dataType)) for field in types]
    sent, wanted = to_arrow_schema(T.StructType(as_text)), to_arrow_schema(types)

    def to_arrow(frame: pd.DataFrame) -> pa.StructArray:
        arrays = [
            pa.array(frame[field.name], type=field.type, from_pandas=True).cast(target.type)
            for field, target in zip(sent, wanted, strict=True)
        ]
        return pa.StructArray.from_arrays(arrays, names=sent.names)

    def on_pandas(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in function(map(to_arrow, frames)):
            yield pa.Table.from_arrays(batch.flatten(), names=result.names).to_pandas()

    cast = [
        column if field == own else f"CAST({column} AS {field.dataType.simpleString()})"
        for column, field, own in zip(columns, as_text, types, strict=True)
    ]
    udf = F.pandas_udf(on_pandas, result)  # type: ignore[call-overload]
    return (udf.asNondeterministic() if is_random else udf)(_struct(cast, types))


def _struct(columns: list[str], types: T.StructType) -> Column:
    fields = (f"'{name}', {column}" for name, column in zip(types.names, columns, strict=True))
    return F.expr(f"named_struct({', '.join(fields)})")


def _longs_as_text(kind: T.DataType) -> T.DataType:
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(_longs_as_text(kind.elementType), kind.containsNull)
    return T.StringType() if isinstance(kind, T.LongType) else kind


def share_bytes(spark: SparkSession, content: bytes) -> Callable[[], bytes]:
    """A small function for UDFs to hold, which gives `content` on any executor."""
    context = compat.context_of(spark)
    if context is not None:
        from sparktf._spark.broadcasts import broadcast

        return broadcast(context, content)
    # Spark Connect has no broadcast, and sends a UDF again with every request.
    if len(content) <= _EMBEDDED_BYTES:
        return lambda: content
    name = f"sparktf-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        Path(directory, name).write_bytes(content)
        spark.addArtifacts(f"{directory}/{name}", file=True)
    return partial(_read_artifact, name)


def _read_artifact(name: str) -> bytes:
    return Path(pyspark.SparkFiles.get(name)).read_bytes()
