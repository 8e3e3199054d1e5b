"""Cuts windows from rows in memory. Training, adapting and prediction all go through here."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from sparktf.columns import arrays
from sparktf.columns.arrays import Columns, Extents
from sparktf.columns.feeds import Feed, joined_shape, size_of


@dataclass(frozen=True)
class View:
    """What examples take from some columns: `steps` rows, from `offset` rows after their start."""

    columns: tuple[str, ...]
    offset: int
    steps: int
    # Those that share a tensor with others. Their single values get an axis to be joined along.
    stacked: frozenset[str] = frozenset()
    has_axis: bool = True  # else there is one step, and an example's value is that row's

    def extents(self, name: str, of_rows: Extents) -> Extents:
        if not self.has_axis:
            return of_rows
        return (self.steps, self.steps), *(of_rows or [(1, 1)] * (name in self.stacked))

    def covered(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Finds the rows that examples with these ascending starts take, and where each begins."""
        lengths = np.minimum(np.diff(starts, append=starts[-1:] + self.steps), self.steps)
        firsts = np.cumsum(lengths) - lengths
        return np.repeat(starts + self.offset - firsts, lengths) + np.arange(lengths.sum()), firsts

    def windows(self, rows: Columns, firsts: np.ndarray, names: Collection[str]) -> Columns:
        """Gives these columns with an example in each row."""
        places = pa.array((firsts[:, None] + np.arange(self.steps)).ravel())
        return {name: self._nested(name, rows[name].take(places)) for name in names}

    def _nested(self, name: str, values: pa.Array) -> pa.Array:
        if not self.has_axis:
            return values
        if arrays.is_vector(values) or (values.null_count and pa.types.is_nested(values.type)):
            shape = joined_shape([name], [arrays.extents(values)])
            values = arrays.nest(Feed(name, (name,), "float64", shape).convert({name: values})[0])
        if name in self.stacked and not pa.types.is_nested(values.type):
            values = _lists(values, 1)
        return _lists(values, self.steps)


def stacked_columns(groups: Iterable[Sequence[str]]) -> frozenset[str]:
    """Returns the columns that share a tensor with others.

    `groups` has the columns of each tensor.
    """
    return frozenset(name for group in groups if len(group) > 1 for name in group)


class Cutter:
    """Makes tensors of windows. Numbers are converted once, and a window is one copy of memory."""

    def __init__(self, view: View, feeds: Sequence[Feed], rows: Columns) -> None:
        self._view = view
        self._sliding = {feed: _sliding(view, feed, rows) for feed in feeds}
        in_arrow = {name for feed in feeds if not self.is_quick(feed) for name in feed.columns}
        self._rows = {name: rows[name] for name in in_arrow}

    def is_quick(self, feed: Feed) -> bool:
        return self._sliding[feed] is not None

    def columns(self, feed: Feed, firsts: np.ndarray) -> Columns:
        """Cuts the windows that start at `firsts` in Arrow, for a feed that is not quick."""
        return self._view.windows(self._rows, firsts, feed.columns)

    def tensor(self, feed: Feed, firsts: np.ndarray) -> list[np.ndarray]:
        """Gives what `feed.convert` would for the windows that start at `firsts`."""
        if (found := self._sliding[feed]) is None:
            return feed.convert(self.columns(feed, firsts))
        windows, shape = found
        return [windows[firsts].reshape(len(firsts), *shape)]


def _sliding(view: View, feed: Feed, rows: Columns) -> tuple[np.ndarray, tuple[int, ...]] | None:
    """Views the flat window that starts at each row, and gives its shape. None if not numbers."""
    if feed.ragged or any(_is_text(rows[name]) for name in feed.columns):
        return None
    extents = [arrays.extents(rows[name]) for name in feed.columns]
    shape = feed.fitted_shape(list(map(view.extents, feed.columns, extents)))
    of_rows = joined_shape(feed.columns, extents, feed.shape[view.has_axis :])
    width = size_of(of_rows)
    if not width:
        return None
    (values,) = replace(feed, shape=of_rows).convert(rows)
    windows = sliding_window_view(values.reshape(-1), view.steps * width)[::width]
    return windows, tuple(length or 0 for length in shape)


def _is_text(array: pa.Array) -> bool:
    kind = arrays.unnest(array[:0])[0].type
    return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


def _lists(values: pa.Array, length: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(0, len(values) + 1, length, dtype=np.int32), values)
