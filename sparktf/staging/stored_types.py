"""The types that pandas, Polars, DuckDB and others write, as the few that Spark would give."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

_TIMESTAMP = pa.timestamp("us", "UTC")  # one without a zone counts as UTC
_SPARK_TYPES = {
    pa.date32(): T.DateType(),
    _TIMESTAMP: T.TimestampType(),
    pa.bool_(): T.BooleanType(),
    pa.int8(): T.ByteType(),
    **dict.fromkeys([pa.int16(), pa.uint8()], T.ShortType()),
    **dict.fromkeys([pa.int32(), pa.uint16()], T.IntegerType()),
    **dict.fromkeys([pa.int64(), pa.uint32()], T.LongType()),
    pa.uint64(): T.DecimalType(20, 0),
    pa.float32(): T.FloatType(),
    pa.float64(): T.DoubleType(),
    pa.string(): T.StringType(),
    pa.binary(): T.BinaryType(),
}


def common(kinds: Iterable[pa.DataType]) -> pa.DataType | None:
    """Returns a plain type that holds the values of all `kinds`, or None if there is none."""
    known = {_plain(kind) for kind in kinds} - {pa.null()}
    if known and all(map(pa.types.is_list, known)):
        inner = common(kind.value_type for kind in known)
        return None if inner is None else pa.list_(inner)
    if len(known) <= 1:
        only = known.pop() if known else pa.float64()
        return pa.int64() if pa.types.is_duration(only) else only
    if known == {pa.string(), pa.binary()}:
        return pa.binary()
    if not all(map(_is_number, known)):
        return None
    if any(map(pa.types.is_decimal, known)):
        return pa.float64()
    return pa.from_numpy_dtype(np.result_type(*(kind.to_pandas_dtype() for kind in known)))


def converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Converts an array to `kind`, except that times become numbers.

    `kind` is what `common` gave for this array's type among others.
    """
    if kind == pa.date32():
        return array.cast(kind).cast(pa.int32()).cast(pa.int64())
    if kind == _TIMESTAMP:
        return array.cast(kind, safe=False).cast(pa.int64())
    if isinstance(array, pa.ExtensionArray):
        return converted(array.storage, kind)
    if array.type == kind and _leaf(kind) not in (pa.date32(), _TIMESTAMP):
        return array
    if pa.types.is_null(array.type):
        return converted(pa.nulls(len(array), kind), kind)
    if pa.types.is_float16(array.type):
        return pa.array(array.to_numpy(zero_copy_only=False).astype("float32")).cast(kind)
    if not pa.types.is_list(kind):
        return array.cast(kind, safe=not pa.types.is_floating(kind))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    values = converted(array.flatten(), kind.value_type)
    mask = array.is_null() if array.null_count else None
    return pa.ListArray.from_arrays(offsets, values, mask=mask)


def to_spark(kind: pa.DataType) -> T.DataType:
    kind = common([kind])
    if pa.types.is_list(kind):
        return T.ArrayType(to_spark(kind.value_type))
    if pa.types.is_struct(kind):
        return T.StructType([T.StructField(each.name, to_spark(each.type)) for each in kind])
    if pa.types.is_map(kind):
        return T.MapType(to_spark(kind.key_type), to_spark(kind.item_type))
    if pa.types.is_decimal(kind):
        return T.DecimalType(min(kind.precision, 38), min(kind.scale, 38))
    return _SPARK_TYPES.get(kind, T.BinaryType())


def is_time_of_day(kind: pa.DataType) -> bool:
    return pa.types.is_time(_leaf(kind))


def spark_reads(kinds: Iterable[pa.DataType]) -> bool:
    """Whether Spark can read one column that has these types in its files."""
    leaves = {_leaf(kind) for kind in kinds}
    if any(map(pa.types.is_timestamp, leaves)):  # not in nanoseconds, which most writers choose
        return False
    return len({_plain(each) for each in leaves}) == 1 and not leaves & {pa.float16(), pa.null()}


def _plain(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if _is_list(kind):
        return pa.list_(_plain(kind.value_type))
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_date(kind):
        return pa.date32()
    if pa.types.is_timestamp(kind):
        return _TIMESTAMP
    if str(kind) in ("large_string", "string_view"):
        return pa.string()
    is_bytes = str(kind) in ("large_binary", "binary_view") or pa.types.is_fixed_size_binary(kind)
    return pa.binary() if is_bytes else kind


def _leaf(kind: pa.DataType) -> pa.DataType:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return _leaf(kind.value_type) if _is_list(kind) else kind


def _is_list(kind: pa.DataType) -> bool:
    return str(kind).startswith(("list", "large_list", "fixed_size_list"))


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(test(kind) for test in tests)
