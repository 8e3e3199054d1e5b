"""Registers a function of Arrow arrays for SQL, with any number and types of arguments."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.ml.linalg import Vector, VectorUDT
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from sparktf._spark import udfs
from sparktf.errors import SparkTFError

Function = Callable[[Iterator[Sequence[pa.Array]]], Iterator[pa.StructArray]]

_LARGEST_EXACT_DOUBLE = 2**53


def register(
    spark: SparkSession, name: str, function: Function, result: T.StructType, is_random: bool
) -> None:
    def on_arrow(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        return function(map(_as_tuple, batches))

    def on_pandas(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        for batch in function([*map(_from_pandas, _as_tuple(each))] for each in batches):
            yield pa.Table.from_arrays(batch.flatten(), names=result.names).to_pandas()

    with udfs.without_pandas_warning():
        if udfs.has_arrow_udfs(spark):
            udf = F.arrow_udf(on_arrow, result)  # type: ignore[call-overload]
        else:
            udf = F.pandas_udf(on_pandas, result)  # type: ignore[call-overload]
        spark.udf.register(name, udf.asNondeterministic() if is_random else udf)


def _as_tuple(batch: Any) -> tuple[Any, ...]:
    return batch if isinstance(batch, tuple) else (batch,)


def _from_pandas(values: pd.Series | pd.DataFrame) -> pa.Array:
    """Converts a UDF's argument to Arrow, and refuses what pandas may have changed on the way."""
    udt = VectorUDT()
    if isinstance(values, pd.DataFrame):  # the struct within a Vector
        kind = to_arrow_type(udt.sqlType())
        fields = [pa.array(values[each.name], each.type, from_pandas=True) for each in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=fields[0].is_null())
    if isinstance(next((each for each in values if each is not None), None), Vector):
        cells = [None if each is None else udt.serialize(each) for each in values]
        return pa.array(cells, to_arrow_type(udt.sqlType()))
    if values.dtype.kind == "M":
        raise SparkTFError("Before Spark 4.1, pass a timestamp to a model as unix_micros(column).")
    is_widened = values.dtype == "float64" and values.hasnans
    if is_widened and values.abs().between(_LARGEST_EXACT_DOUBLE, 2**63).any():
        raise SparkTFError(
            "Before Spark 4.1, a null among large integers makes pandas round them. Filter the "
            "nulls out before the model, or use transform."
        )
    return pa.array(values, from_pandas=True)
