"""NumPy and pandas values as the Arrow columns that the rest of sparktf works on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparktf.columns import arrays
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.errors import SparkTFError

_BATCH_BYTES = 8 << 20

Named = dict[str, np.ndarray]  # equally long, by column name


@dataclass(frozen=True)
class Roles:
    """Which columns are what. The fields mean what the Params of the same names do."""

    feature_cols: Any
    label_cols: Any
    weight_col: str | None = None


def name_parts(element: Any) -> tuple[Named, Roles]:
    """Returns the arrays of a batch by column name, and the roles of those columns.

    The batch is what Keras takes: x, (x, y) or (x, y, sample_weight).
    """
    values, roles = parts_by_name(element)
    return as_arrays(values), roles


def parts_by_name(element: Any) -> tuple[dict[str, Any], Roles]:
    """Does what `name_parts` does without making arrays, so it also takes a batch's specs."""
    parts = element if isinstance(element, tuple) else (element,)
    if not 1 <= len(parts) <= 3:
        raise SparkTFError(f"Expected x, (x, y) or (x, y, weights), not {len(parts)} values.")
    x, y, weight = [*parts, None, None][:3]
    values: dict[str, Any] = {}

    def name(role: str, part: Any) -> Any:
        # A list of numbers is one array, and a list of arrays is one for each input.
        several = isinstance(part, list | tuple) and all(hasattr(each, "shape") for each in part)
        if isinstance(part, Mapping):
            values.update({f"{role}[{key}]": part[key] for key in part})
            return {key: f"{role}[{key}]" for key in part}
        found = {f"{role}[{i}]": each for i, each in enumerate(part)} if several else {role: part}
        values.update(found)
        return list(found)

    features, labels = name("x", x), [] if y is None else name("y", y)
    if weight is not None and name("weights", weight) != ["weights"]:
        raise SparkTFError("The weights must be one array, not one for each output.")
    return values, Roles(features, labels, None if weight is None else "weights")


def as_arrays(values: Mapping[str, Any]) -> Named:
    named = {name: _as_array(name, value) for name, value in values.items()}
    lengths = {name: len(array) for name, array in named.items()}
    if len(set(lengths.values())) != 1:
        raise SparkTFError(f"The arrays must have the same number of rows, and have {lengths}.")
    return named


def to_columns(named: Named, start: int = 0, end: int | None = None) -> Columns:
    return {name: _to_arrow(name, array[start:end]) for name, array in named.items()}


def batches(named: Named) -> Iterator[Columns]:
    rows = arrays.row_count(named)
    size = max(1, rows * _BATCH_BYTES // max(1, sum(array.nbytes for array in named.values())))
    return (to_columns(named, start, start + size) for start in range(0, rows, size))


def column_type(name: str, array: pa.Array) -> ColumnType:
    values, levels = arrays.unnest(array)
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return ColumnType(np.dtype(kind.to_pandas_dtype()).name, len(levels))
    if kind in (pa.string(), pa.binary()):
        return ColumnType("string", len(levels))
    raise _no_tensor(name, f"it holds {kind}")


def _as_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise _no_tensor(name, str(error)) from None
    if array.ndim == 0:
        raise _no_tensor(name, f"it is one {type(value).__name__}, not an array with rows")
    is_objects = array.dtype == object and array.ndim == 1 and len(array)
    if is_objects and len({getattr(cell, "shape", None) or () for cell in array}) == 1:
        return np.stack(list(array)) if getattr(array[0], "shape", None) else array
    return array


def _to_arrow(name: str, array: np.ndarray) -> pa.Array:
    try:
        if array.ndim == 1 and array.dtype == object:
            return pa.array(
                [getattr(c, "tolist", lambda c=c: c)() for c in array], from_pandas=True
            )
        # Arrow can do little with half precision.
        return arrays.nest(array.astype(np.float32) if array.dtype == np.float16 else array)
    except pa.ArrowException as error:
        raise _no_tensor(name, str(error)) from None


def _no_tensor(name: str, reason: str) -> SparkTFError:
    return SparkTFError(
        f"{name!r} cannot become a tensor: {reason}. Give numbers, strings or dense arrays of them."
    )
