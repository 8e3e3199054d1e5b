"""Finds a DataFrame's columns by name, and refuses types that cannot become a tensor."""

import difflib
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparktf._spark import settings
from sparktf.columns.arrays import ColumnType
from sparktf.errors import SparkTFError

_CASE_SENSITIVE = "spark.sql.caseSensitive"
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
# Each with its `ColumnType.origin`, and the SQL for its days or microseconds since 1970.
_TIMES: dict[type, tuple[str, str]] = {
    T.DateType: ("date", "CAST(unix_date({}) AS LONG)"),
    T.TimestampType: ("timestamp", "unix_micros({})"),
    # Not through a cast to a timestamp, which would depend on the session's time zone.
    T.TimestampNTZType: (
        "timestamp",
        "CAST(CAST({} - TIMESTAMP_NTZ '1970-01-01 00:00:00' AS DECIMAL(20, 6)) * 1000000 AS LONG)",
    ),
}
_CONVERSIONS = {
    T.MapType: "Select entries with element_at(), or make it an array with map_values().",
    T.StructType: 'Name its fields instead, as in "column.field", or join them with array().',
}


@dataclass(frozen=True)
class Resolved:
    reference: str  # as `F.col` takes it
    spark_type: T.DataType  # a Vector is unwrapped to its struct, which keeps it sparse
    type: ColumnType
    field: str | None  # its own spelling if it is a top-level column
    is_vector: bool = False
    conversion: str = "{}"  # SQL that makes `spark_type` of the column


def spark_type(dtype: str) -> T.DataType:
    return next(kind() for kind, name in _DTYPES.items() if name == dtype)


def struct_of(kinds: list[T.DataType]) -> T.StructType:
    return T.StructType([T.StructField(f"c{index}", kind) for index, kind in enumerate(kinds)])


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class FrameColumns:
    """Looks up a DataFrame's columns by name.

    It asks Spark once, since each question is a round trip and a frame may have thousands.
    """

    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame
        self._case_matters = _case_matters(frame.sparkSession)
        self._fields: defaultdict[str, list[T.StructField]] = defaultdict(list)
        for field in frame.schema:
            self._fields[self.key(field.name)].append(field)

    def key(self, name: str) -> str:
        """Returns a form of `name` that is equal for names that Spark takes for the same."""
        return name if self._case_matters else name.lower()

    def has(self, name: str) -> bool:
        return self.key(name) in self._fields

    def resolve(self, name: str) -> Resolved:
        """Finds the column or nested field with this name, and its type.

        Spark's reading of the name comes first. Else "a.b" may be a column's own name.
        """
        is_nested = "." in name and self.has(name.partition(".")[0])
        literal = self._fields.get(self.key(name), [])
        if len(literal) > 1:
            raise SparkTFError(f"Several columns are called {name!r}. Rename or drop all but one.")
        kind = _type_of(self.frame, name) if is_nested or (not literal and "`" in name) else None
        if kind is not None:
            reference, field = name, None
        elif literal:
            field, kind = literal[0].name, literal[0].dataType
            reference = quoted(field)
        else:
            raise _no_such_column(name, self.frame.columns)
        if isinstance(kind, VectorUDT):
            return Resolved(reference, kind.sqlType(), ColumnType("float64", 1), field, True)
        found, (sent, conversion) = column_type(name, kind), _with_times_as_longs(kind)
        return Resolved(reference, sent, found, field, conversion=conversion)

    def check_uncollated(self, names: Iterable[str]) -> None:
        """Refuses keys that Spark may take for equal though their bytes differ."""
        for name in names:
            collation = getattr(self.resolve(name).spark_type, "collation", "UTF8_BINARY")
            if collation != "UTF8_BINARY":
                raise SparkTFError(
                    f"Column {name!r} has the collation {collation}, and series are told apart "
                    'by their exact text. Convert it, as in collate(lower(column), "UTF8_BINARY").'
                )


def _no_such_column(name: str, known: list[str]) -> SparkTFError:
    message = f"There is no column {name!r} among {known[:50]}."
    if close := difflib.get_close_matches(name, known, n=1):
        message += f" Did you mean {close[0]!r}?"
    if param := {"features": "feature_cols", "label": "label_cols"}.get(name):
        message += f" That name is the default of `{param}`, which can name your own columns."
    return SparkTFError(message)


@dataclass(frozen=True)
class InSql:
    """Columns as SQL text, which reaches Spark in one call. A Column object takes dozens."""

    frame: DataFrame  # the user's, with `helpers` added
    names: list[str]
    helpers: list[str]  # for Vectors, and for names that SQL would not take literally

    @classmethod
    def of(cls, frame: DataFrame, columns: Iterable[Resolved]) -> "InSql":
        as_patterns = settings.may_be_on(
            frame.sparkSession, "spark.sql.parser.quotedRegexColumnNames"
        )
        names, prefix = [], f"sparktf_{uuid.uuid4().hex}_"
        helpers: dict[str, Column] = {}
        for each in columns:
            if each.field is None or each.is_vector or as_patterns or "${" in each.field:
                name = f"{prefix}{len(helpers)}"
                column = F.col(each.reference)
                helpers[name] = _unwrapped(column) if each.is_vector else column
            else:
                name = each.reference
            names.append(each.conversion.format(name))
        added = [column.alias(name) for name, column in helpers.items()]
        return cls(frame.select("*", *added) if added else frame, names, list(helpers))


def _unwrapped(vector: Column) -> Column:
    """Returns a Vector column as its struct, with empty indices in place of null ones.

    A dense Vector's indices are null, and many null arrays make Spark's Arrow writer crawl.
    """
    fields = F.unwrap_udt(vector)
    no_indices = F.array().cast(T.ArrayType(T.IntegerType(), containsNull=False))
    return fields.withField("indices", F.coalesce(fields["indices"], no_indices))


def _case_matters(spark: SparkSession) -> bool:
    if settings.is_hidden(spark, _CASE_SENSITIVE):
        return _type_of(spark.range(0), "ID") is None
    return settings.flag(spark, _CASE_SENSITIVE)


def _type_of(frame: DataFrame, name: str) -> T.DataType | None:
    try:
        return frame.select(F.col(name)).schema[0].dataType
    except AnalysisException:
        return None


def _with_times_as_longs(kind: T.DataType, depth: int = 0) -> tuple[T.DataType, str]:
    if isinstance(kind, T.ArrayType):
        element, sql = _with_times_as_longs(kind.elementType, depth + 1)
        if element != kind.elementType:
            return T.ArrayType(element), f"transform({{}}, e{depth} -> {sql.format(f'e{depth}')})"
    return (T.LongType(), _TIMES[type(kind)][1]) if type(kind) in _TIMES else (kind, "{}")


def column_type(name: str, kind: T.DataType) -> ColumnType:
    leaf, depth = kind, 0
    while isinstance(leaf, T.ArrayType):
        leaf, depth = leaf.elementType, depth + 1
    if isinstance(leaf, T.DecimalType):
        return ColumnType("int64" if leaf.scale == 0 and leaf.precision <= 18 else "float64", depth)
    if type(leaf) in _DTYPES:
        origin = "binary" if isinstance(leaf, T.BinaryType) else ""
        return ColumnType(_DTYPES[type(leaf)], depth, origin)
    if type(leaf) in _TIMES:
        return ColumnType("int64", depth, _TIMES[type(leaf)][0])
    advice = _CONVERSIONS.get(type(leaf), "Convert it to numbers, strings or arrays of those.")
    if type(leaf).__name__ == "VectorUDT":
        advice = "Convert each Vector with pyspark.ml.functions.vector_to_array()."
    raise SparkTFError(
        f"Column {name!r} has type {kind.simpleString()}, which cannot become a tensor. {advice}"
    )
