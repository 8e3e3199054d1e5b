"""Finds a DataFrame's columns by name, and refuses types that cannot become a tensor."""

import difflib
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparktf._spark import settings
from sparktf.columns.arrays import ColumnType
from sparktf.errors import SparkTFError

_DTYPES: dict[type, str] = {
    T.BooleanType: "bool",
    T.ByteType: "int8",
    T.ShortType: "int16",
    T.IntegerType: "int32",
    T.LongType: "int64",
    T.FloatType: "float32",
    T.DoubleType: "float64",
    T.StringType: "string",
    T.BinaryType: "string",
}
_CONVERSIONS = {
    T.DateType: "Convert it to a number with unix_date(), or take parts with year() and month().",
    T.TimestampType: "Convert it to a number with unix_seconds(), or take parts with hour().",
    T.TimestampNTZType: "Convert it to a number with unix_timestamp(), or take parts with hour().",
    T.MapType: "Select entries with element_at(), or make it an array with map_values().",
    T.StructType: 'Name its fields instead, as in "column.field", or join them with array().',
}


@dataclass(frozen=True)
class Resolved:
    expression: Column  # a Vector is unwrapped to its struct, which keeps it sparse
    spark_type: T.DataType
    type: ColumnType
    field: str | None  # its own spelling if it is a top-level column


def spark_type(dtype: str) -> T.DataType:
    return next(kind() for kind, name in _DTYPES.items() if name == dtype)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def matching(frame: DataFrame, name: str) -> list[str]:
    """The top-level columns that have this name, under Spark's rule for letter case."""
    if settings.flag(frame.sparkSession, "spark.sql.caseSensitive"):
        return [column for column in frame.columns if column == name]
    return [column for column in frame.columns if column.lower() == name.lower()]


def resolve(frame: DataFrame, name: str) -> Resolved:
    """Spark's reading of the name comes first; failing that, "a.b" may be a column's own name."""
    is_nested = "." in name and bool(matching(frame, name.partition(".")[0]))
    literal = matching(frame, name)
    if len(literal) > 1:
        raise SparkTFError(f"Several columns are called {name!r}. Rename or drop all but one.")
    kind = _type_of(frame, name) if is_nested or (not literal and "`" in name) else None
    if kind is not None:
        expression, field = F.col(name), None
    elif literal:
        field = literal[0]
        expression, kind = F.col(quoted(field)), frame.schema[field].dataType
    else:
        close = difflib.get_close_matches(name, frame.columns, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise SparkTFError(f"There is no column {name!r} among {frame.columns[:50]}.{hint}")
    if isinstance(kind, VectorUDT):
        return Resolved(F.unwrap_udt(expression), kind.sqlType(), ColumnType("float64", 1), field)
    return Resolved(expression, kind, _column_type(name, kind), field)


def _type_of(frame: DataFrame, name: str) -> T.DataType | None:
    try:
        return frame.select(F.col(name)).schema[0].dataType
    except AnalysisException:
        return None


def _column_type(name: str, kind: T.DataType) -> ColumnType:
    leaf, depth = kind, 0
    while isinstance(leaf, T.ArrayType):
        leaf, depth = leaf.elementType, depth + 1
    if isinstance(leaf, T.DecimalType):
        return ColumnType("int64" if leaf.scale == 0 and leaf.precision <= 18 else "float64", depth)
    if type(leaf) in _DTYPES:
        return ColumnType(_DTYPES[type(leaf)], depth)
    advice = _CONVERSIONS.get(type(leaf), "Convert it to numbers, strings or arrays of those.")
    if type(leaf).__name__ == "VectorUDT":
        advice = "Convert each Vector with pyspark.ml.functions.vector_to_array()."
    raise SparkTFError(
        f"Column {name!r} has type {kind.simpleString()}, which cannot become a tensor. {advice}"
    )
