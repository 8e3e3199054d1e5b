"""Takes Arrow columns apart: scalars, nested lists and Spark's Vectors."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktf.errors import SparkTFError

Columns = dict[str, pa.Array]  # one batch, by the user's column names
# The shortest and the longest length at each level of nesting.
Extents = tuple[tuple[int, int], ...]
NO_LENGTHS = (np.iinfo(np.int64).max, -1)  # a level that no row reaches


@dataclass(frozen=True)
class ColumnType:
    dtype: str  # of the innermost values, by its NumPy name; "string" also covers binary
    depth: int = 0
    # "date", "timestamp" or "binary", which `dtype` does not tell apart from other columns.
    origin: str = field(default="", compare=False)

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith(("int", "uint"))

    @property
    def is_time(self) -> bool:
        return self.origin in ("date", "timestamp")

    def is_like(self, other: "ColumnType") -> bool:
        """Whether both types can feed the same input, whatever the widths of their numbers."""
        if (self.is_time or other.is_time) and self.origin != other.origin:
            return False
        return self.depth == other.depth and (self.dtype == "string") == (other.dtype == "string")


def row_count(columns: Mapping[str, Sized]) -> int:
    return len(next(iter(columns.values())))


def take(columns: Columns, rows: np.ndarray) -> Columns:
    """Returns these rows of each column. `rows` are ascending."""
    if len(rows) and rows[-1] - rows[0] + 1 == len(rows):
        return {name: array.slice(rows[0], len(rows)) for name, array in columns.items()}
    return {name: array.take(rows) for name, array in columns.items()}


def by_length(lists: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Sorts `rows` by their lengths in a column."""
    if is_vector(lists):
        return rows
    return rows[np.argsort(unnest(lists)[1][0][rows], kind="stable")]


def joined(batches: Sequence[Columns]) -> Columns:
    """Puts the rows of several batches one after another."""
    if len(batches) == 1:
        return batches[0]
    return {name: pa.concat_arrays([each[name] for each in batches]) for name in batches[0]}


def of_equal_lengths(lists: list[pa.Array], rows: np.ndarray) -> list[np.ndarray]:
    """Divides `rows` into groups within which each of the columns has one length."""
    if not lists:
        return [rows]
    lengths = [unnest(each)[1][0][rows] for each in lists]
    kinds = np.unique(lengths, axis=1, return_inverse=True)[1].ravel()
    return [rows[kinds == kind] for kind in range(kinds.max() + 1)]


def is_vector(array: pa.Array) -> bool:
    return pa.types.is_struct(array.type)


def has_sparse_rows(array: pa.Array) -> bool:
    return is_vector(array) and pc.min(pc.struct_field(array, "type")).as_py() == 0


def unnest(array: pa.Array) -> tuple[pa.Array, list[np.ndarray]]:
    """The stored values in row order, and the list lengths at each level."""
    if is_vector(array):
        array = pc.struct_field(array, "values")
    levels = []
    while pa.types.is_nested(array.type):
        levels.append(pc.list_value_length(array).fill_null(0).to_numpy())
        array = array.flatten()
    return (array.dictionary_decode() if pa.types.is_dictionary(array.type) else array), levels


def extents(array: pa.Array) -> Extents:
    """Returns the shortest and longest length at each level, among the rows that are not null."""
    array = array.drop_null() if array.null_count else array
    levels = unnest(array)[1]
    if has_sparse_rows(array):
        stated = pc.struct_field(array, "size").fill_null(0).to_numpy()
        levels = [np.where(_is_sparse(array), stated, levels[0])]
    return tuple((int(each.min()), int(each.max())) if len(each) else NO_LENGTHS for each in levels)


def missing_rows(array: pa.Array) -> np.ndarray:
    """Which rows are null, or hold a null, a NaN or an infinity at any depth."""
    if is_vector(array):
        array = pc.struct_field(array, "values")
    if pa.types.is_floating(array.type):
        return ~np.isfinite(array.to_numpy(zero_copy_only=False))
    missing = np.zeros(len(array), bool)
    if array.null_count:
        missing |= array.is_null().to_numpy(zero_copy_only=False)
    if pa.types.is_nested(array.type) and (inner := missing_rows(array.flatten())).any():
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        missing[np.repeat(np.arange(len(array)), lengths)[inner]] = True
    return missing


def to_numpy(values: pa.Array, dtype: str, column: str) -> np.ndarray:
    """Converts flat values without a copy where the types agree, and without silent loss."""
    if values.null_count:  # only under missing="keep"
        values = values.fill_null("") if dtype == "string" else _with_nans(values, dtype, column)
    if pa.types.is_decimal(values.type):
        # Through text, because Arrow's direct cast to a float can be off in the last digits.
        text = values.cast(pa.string()).cast(pa.float64())
        whole = dtype.startswith(("int", "uint")) and pc.all(pc.equal(text, pc.floor(text))).as_py()
        fits = whole and pc.max(pc.abs(text)).as_py() < 2**63
        values = values.cast(pa.int64(), safe=False) if fits else text
    found = values.to_numpy(zero_copy_only=False)
    return found if dtype == "string" else cast(found, dtype, column)


def check_takes_nulls(dtype: str, column: str) -> None:
    if not dtype.startswith(("float", "string")):
        raise SparkTFError(
            f'Column {column!r} has nulls, which missing="keep" passes on as NaN, and no {dtype} '
            "input can hold that. Cast the column to double and give it a float input, or fill it."
        )


def _with_nans(values: pa.Array, dtype: str, column: str) -> pa.Array:
    check_takes_nulls(dtype, column)
    is_whole = pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)
    return values.cast(pa.float64(), safe=False) if is_whole else values


def cast(values: np.ndarray, dtype: str, column: str) -> np.ndarray:
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(dtype)
    if converted.dtype.kind != "f":
        lost = converted != values
    elif (lost := np.isinf(converted)).any():
        lost &= np.isfinite(values)
    if lost.any():
        raise SparkTFError(
            f"Column {column!r} holds {values[lost][0]}, which the model's {dtype} input cannot "
            "represent. Give the input a wider dtype, or convert the column."
        )
    return converted


def densify(vectors: pa.StructArray, width: int, dtype: str, column: str) -> np.ndarray:
    """Sparse and dense Vectors of one size as a matrix."""
    values, (lengths,) = unnest(vectors)
    rows = np.repeat(np.arange(len(vectors)), lengths)
    matrix = np.zeros((len(vectors), width), dtype)
    matrix[rows, positions(vectors, lengths)] = to_numpy(values, dtype, column)
    return matrix


def positions(array: pa.Array, counts: np.ndarray) -> np.ndarray:
    """Returns the position of each stored value within its row.

    `counts` has the number of values in each row.
    """
    found = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    if has_sparse_rows(array):
        sparse = _is_sparse(array)
        indices = pc.struct_field(array, "indices").filter(pa.array(sparse)).flatten()
        found[np.repeat(sparse, counts)] = indices.to_numpy()
    return found


def nest(values: np.ndarray) -> pa.Array:
    """An array of shape (rows, ...) as nested lists, without a copy."""
    array = pa.array(values.reshape(-1))
    for axis in reversed(range(1, values.ndim)):
        count = int(np.prod(values.shape[:axis]))
        offsets = np.arange(count + 1, dtype=np.int32) * values.shape[axis]
        array = pa.ListArray.from_arrays(offsets, array)
    return array


def _is_sparse(vectors: pa.StructArray) -> np.ndarray:
    return pc.struct_field(vectors, "type").to_numpy(zero_copy_only=False) == 0
