"""Stages each list of numbers as one value of bytes.

Parquet keeps two levels for every number in a list, which makes writing and reading several times
slower than copying the numbers.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparktf.columns.arrays import Columns
from sparktf.staging.tables import Table


@dataclass(frozen=True)
class PackedTable(Table):
    """A table that was staged with `pack`, and is unpacked as it is read."""

    arrow_types: Mapping[str, pa.DataType]

    def read(self, part: int, groups: Sequence[int]) -> Iterator[Columns]:
        for columns in super().read(part, groups):
            yield {name: unpack(array, self.arrow_types[name]) for name, array in columns.items()}


def pack(array: pa.Array) -> pa.Array:
    """Turns each innermost list of numbers into one value of bytes.

    A null number becomes NaN. Lists with null integers never get this far.
    """
    if pa.types.is_struct(array.type):
        return _struct_like(array, [pack(field) for field in array.flatten()])
    if not pa.types.is_list(array.type):
        return array
    offsets, values = _list_parts(array)
    if not _is_number(values.type):
        return _list_like(array, offsets, pack(values))
    numbers = values.to_numpy(zero_copy_only=False)
    buffers = map(pa.py_buffer, (offsets.astype(np.int64) * numbers.itemsize, numbers))
    return pa.Array.from_buffers(pa.large_binary(), len(array), [_validity(array), *buffers])


def unpack(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Reverses `pack`. `kind` is the type that the array had before."""
    if pa.types.is_struct(kind):
        fields = zip(array.flatten(), kind, strict=True)
        return _struct_like(array, [unpack(field, own.type) for field, own in fields])
    if not pa.types.is_list(kind):
        return array
    if not _is_number(kind.value_type):
        offsets, values = _list_parts(array)
        return _list_like(array, offsets, unpack(values, kind.value_type))
    _, ends, data = array.buffers()
    offsets = np.frombuffer(ends, np.int64, len(array) + 1, 8 * array.offset)
    offsets = offsets // (kind.value_type.bit_width // 8)
    values = pa.Array.from_buffers(kind.value_type, offsets[-1], [None, data or pa.py_buffer(b"")])
    return _list_like(array, offsets, values)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _list_parts(array: pa.ListArray) -> tuple[np.ndarray, pa.Array]:
    offsets = array.offsets.to_numpy()
    return offsets - offsets[0], array.values[offsets[0] : offsets[-1]]


def _list_like(array: pa.Array, offsets: np.ndarray, values: pa.Array) -> pa.Array:
    buffers = [_validity(array), pa.py_buffer(offsets.astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(values.type), len(array), buffers, children=[values])


def _struct_like(array: pa.StructArray, fields: list[pa.Array]) -> pa.Array:
    mask = array.is_null() if array.null_count else None
    return pa.StructArray.from_arrays(fields, [field.name for field in array.type], mask=mask)


def _validity(array: pa.Array) -> pa.Buffer | None:
    return array.is_valid().buffers()[1] if array.null_count else None
