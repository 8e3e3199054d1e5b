"""What a script sees in place of a Spark DataFrame: a view of its rows as Parquet in the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktf.errors import SparkTFError
from sparktf.staging.tables import Table


@dataclass(frozen=True)
class StagedFrame:
    """Selects like a pandas DataFrame: `frame[["a", "b"]]` is a frame, `frame["a"]` one column."""

    table: Table
    schema: pa.Schema  # of the selected columns
    is_column: bool = False

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    @property
    def rows(self) -> int:
        return self.table.rows

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `to_numpy()`, found without reading all rows."""
        return (self.rows, *next(self.blocks()).shape[1:])

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, key: str | Sequence[str]) -> "StagedFrame":
        names = list(key) if isinstance(key, list | tuple) else [key]
        if not names or any(name not in self.columns for name in names):
            raise SparkTFError(f"Cannot select {key!r}: the columns are {self.columns}.")
        schema = pa.schema([self.schema.field(name) for name in names])
        return replace(self, schema=schema, is_column=isinstance(key, str))

    def to_pandas(self) -> Any:
        frame = pa.concat_tables(self._tables()).to_pandas()
        return frame[self.columns[0]] if self.is_column else frame

    def to_numpy(self) -> np.ndarray:
        return np.concatenate(list(self.blocks()))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.to_numpy(), dtype)

    def blocks(self) -> Iterator[np.ndarray]:
        """Yields the rows as arrays of a few megabytes.

        A frame's columns are flattened and put side by side.
        """
        shapes: dict[str, tuple[int, ...]] = {}
        for table in self._tables():
            arrays = [_dense(name, table[name].combine_chunks()) for name in self.columns]
            for name, array in zip(self.columns, arrays, strict=True):
                if shapes.setdefault(name, array.shape[1:]) != array.shape[1:]:
                    raise _uneven(name)
            yield arrays[0] if self.is_column else self._side_by_side(arrays)

    def _side_by_side(self, arrays: list[np.ndarray]) -> np.ndarray:
        text = [n for n, array in zip(self.columns, arrays, strict=True) if array.dtype == object]
        if 0 < len(text) < len(arrays):
            raise SparkTFError(
                f"One tensor cannot hold both numbers and the text in {text}. Select them "
                f"apart, as in (frame[numeric_columns], frame[{text[0]!r}])."
            )
        return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)

    def _tables(self) -> Iterator[pa.Table]:
        selected = replace(
            self.table, stored_names={name: self.table.stored_names[name] for name in self.columns}
        )
        for number in range(len(selected.parts)):
            yield from map(pa.table, selected.read_part(number))


def _dense(name: str, values: pa.Array) -> np.ndarray:
    shape = [len(values)]
    while pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        lengths = pc.unique(pc.list_value_length(values)).to_pylist()
        if len(lengths) != 1 or lengths[0] is None:
            raise _uneven(name)
        shape.append(lengths[0])
        values = values.flatten()
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    if pa.types.is_nested(values.type) or pa.types.is_temporal(values.type):
        raise SparkTFError(
            f"Column {name!r} holds {values.type}, which no tensor can. Cast it in Spark, or "
            "leave it out."
        )
    if values.null_count and not pa.types.is_floating(values.type):
        raise SparkTFError(f"Column {name!r} has nulls. Fill or drop them in Spark.")
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _uneven(name: str) -> SparkTFError:
    return SparkTFError(
        f"The arrays in column {name!r} are null or differ in length. Pad them in Spark, or "
        "read them with to_pandas()."
    )
