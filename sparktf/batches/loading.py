"""Holds chosen rows of a table in memory, in the form that is quickest to draw batches from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from sparktf.columns.arrays import Columns, row_count
from sparktf.columns.feeds import Feed, size_of
from sparktf.staging.tables import Prepared, Table

Tensors = list[list[np.ndarray]]  # what `Feed.convert` gives, for each feed

_SHUFFLING_BYTES = 24  # each row costs a few row numbers while it is shuffled


class Loaded(Protocol):
    """Rows in memory."""

    def take(self, positions: np.ndarray) -> Tensors: ...


@dataclass(frozen=True)
class Layout:
    """How each feed's rows are held in memory, and how many bytes a row takes.

    Fixed-size numbers are held as finished tensors. The rest stays in Arrow until it is used.
    """

    feeds: tuple[Feed, ...]
    finished: tuple[bool, ...]
    held_row_bytes: float
    tensor_row_bytes: float
    densifies: bool  # some feed is much larger as a tensor than it is held

    @classmethod
    def of(cls, feeds: Sequence[Feed], data: Prepared) -> "Layout":
        finished, held, converted, densifies = [], 0.0, 0.0, False
        for feed in feeds:
            profiles = [data.profiles[name] for name in feed.columns]
            stored = dense = sum(profile.size for profile in profiles) / data.rows
            shape = feed.fitted_shape([profile.extents for profile in profiles])
            fixed = feed.dtype != "string" and not feed.ragged
            if fixed:
                dense = size_of(shape) * np.dtype(feed.dtype).itemsize
            stays_sparse = any(profile.sparse for profile in profiles) and dense > 2 * stored
            finished.append(fixed and not stays_sparse)
            held += dense if finished[-1] else stored
            converted += dense
            densifies = densifies or stays_sparse
        held += _SHUFFLING_BYTES
        return cls(tuple(feeds), tuple(finished), held, max(converted, 1), densifies)

    def load(self, table: Table, rows: np.ndarray) -> Loaded:
        """Reads these rows into memory. They are ascending numbers."""
        return LoadedRows(table, self, rows)


class LoadedRows:
    def __init__(self, table: Table, layout: Layout, rows: np.ndarray) -> None:
        """`rows` are ascending row numbers."""
        self._layout = layout
        self._tensors: dict[int, np.ndarray] = {}
        pairs = list(zip(layout.feeds, layout.finished, strict=True))
        chunks: dict[str, list[pa.Array]] = {
            name: [] for feed, finished in pairs if not finished for name in feed.columns
        }
        filled = 0
        for count, columns in read_rows(table, rows):
            for index, (feed, finished) in enumerate(pairs):
                if finished:
                    (tensor,) = feed.convert(columns)
                    if index not in self._tensors:
                        shape = (len(rows), *tensor.shape[1:])
                        self._tensors[index] = _allocate(shape, tensor.dtype)
                    self._tensors[index][filled : filled + count] = tensor
            for name, found in chunks.items():
                found.append(columns[name])
            filled += count
        self._chunks = {name: _Chunks(found) for name, found in chunks.items()}

    def take(self, positions: np.ndarray) -> Tensors:
        columns = {name: chunks.take(positions) for name, chunks in self._chunks.items()}
        tensors = []
        for index, feed in enumerate(self._layout.feeds):
            if self._layout.finished[index]:
                tensors.append([self._tensors[index].take(positions, axis=0)])
            else:
                tensors.append(feed.convert(columns))
        return tensors


def _allocate(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Makes an uninitialised array in Arrow's memory pool.

    The pool reuses the last window's pages. New ones cost more than reading the rows.
    """
    return np.ndarray(shape, dtype, pa.allocate_buffer(size_of(shape) * dtype.itemsize))


class _Chunks:
    """A column in several arrays, from which rows are taken without joining the arrays.

    Arrow's own `take` on a chunked array first joins all the chunks, doubling the memory.
    """

    def __init__(self, chunks: list[pa.Array]) -> None:
        # Files that were not written together may differ in details such as the offset width.
        self._chunks = [chunk.cast(chunks[0].type) for chunk in chunks]
        self._starts = np.cumsum([0, *map(len, chunks)])

    def take(self, positions: np.ndarray) -> pa.Array:
        order = np.argsort(positions)
        ascending = positions[order]
        cuts = np.searchsorted(ascending, self._starts)
        pieces = [
            self._chunks[index].take(ascending[cuts[index] : cuts[index + 1]] - self._starts[index])
            for index in np.flatnonzero(np.diff(cuts))
        ]
        return pa.concat_arrays(pieces).take(np.argsort(order))


def read_rows(table: Table, rows: np.ndarray) -> Iterator[tuple[int, Columns]]:
    """Reads only the row groups that hold some of `rows`, and keeps only those rows."""
    first_row = 0
    for number, part in enumerate(table.parts):
        bounds = first_row + np.cumsum([0, *part.group_rows])
        first_row = bounds[-1]
        cuts = np.searchsorted(rows, bounds)
        groups = np.flatnonzero(np.diff(cuts))
        if not len(groups):
            continue
        # Renumbered as positions among the row groups that are read.
        lengths = np.diff(bounds)[groups]
        shifts = bounds[groups] - (np.cumsum(lengths) - lengths)
        wanted = rows[cuts[0] : cuts[-1]] - np.repeat(shifts, np.diff(cuts)[groups])
        at = 0
        for columns in table.read(number, groups.tolist()):
            length = row_count(columns)
            low, high = np.searchsorted(wanted, [at, at + length])
            if high - low == length:
                yield length, columns
            elif high > low:
                kept = pa.array(wanted[low:high] - at)
                yield int(high - low), {name: array.take(kept) for name, array in columns.items()}
            at += length
