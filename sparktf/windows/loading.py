"""Holds the rows of chosen examples in memory, and cuts their windows for each batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparktf.batches.loading import Layout, Tensors
from sparktf.columns.feeds import Feed, size_of
from sparktf.model.signature.targets import Targets
from sparktf.staging.tables import Table
from sparktf.windows.cutting import Cutter, View
from sparktf.windows.tables import Windows, WindowTable

# For the numbers of an example while it is shuffled, and of a row while it is loaded.
_EXAMPLE_BYTES = 48
_ROW_BYTES = 24


@dataclass(frozen=True)
class WindowLayout(Layout):
    """Says how windows are held. Where `Layout` speaks of a row, that is an example."""

    inputs: tuple[Feed, ...]
    labels: tuple[Feed, ...]
    weights: tuple[Feed, ...]  # one with a single value takes the mean over the labels' rows
    label_view: View

    @classmethod
    def of_windows(
        cls, inputs: Sequence[Feed], targets: Targets, data: Windows, cache_bytes: int, spread: int
    ) -> "WindowLayout":
        """Plans the memory. `spread` is the most workers that take turns along the same rows."""
        labels, weights = tuple(filter(None, targets.labels)), targets.weights
        parts = [(data, inputs), (data.for_targets, labels + _for_each_row(weights, data.labels))]
        tensor_bytes = [sum(_tensor_bytes(feed, seen) for feed in own) for seen, own in parts]
        views = [seen.training.view for seen, _ in parts]
        row_bytes = [
            _ROW_BYTES + _stored_bytes(view.columns, data) + size / view.steps
            for view, size in zip(views, tensor_bytes, strict=True)
        ]
        held = _held_bytes(data, views, row_bytes, cache_bytes, spread)
        feeds = (*inputs, *targets.feeds)
        sizes = held, max(sum(tensor_bytes), 1)
        return cls(feeds, (), *sizes, False, tuple(inputs), labels, weights, data.labels)

    def load(self, table: Table, rows: np.ndarray) -> "LoadedWindows":
        assert isinstance(table, WindowTable)
        return LoadedWindows(table, self, rows)


class LoadedWindows:
    def __init__(self, table: WindowTable, layout: WindowLayout, examples: np.ndarray) -> None:
        """`examples` are ascending numbers."""
        self._weights, starts = layout.weights, table.starts.of(examples)
        self._parts = []
        targets = layout.labels + _for_each_row(layout.weights, layout.label_view)
        for view, feeds in (table.view, layout.inputs), (layout.label_view, targets):
            if feeds:
                rows, firsts = table.load(view, starts)
                self._parts.append((Cutter(view, feeds, rows), feeds, firsts))

    def take(self, positions: np.ndarray) -> Tensors:
        tensors = [
            cutter.tensor(feed, firsts[positions])
            for cutter, feeds, firsts in self._parts
            for feed in feeds
        ]
        for at, feed in enumerate(self._weights, len(tensors) - len(self._weights)):
            (of_rows,) = tensors[at]
            weights = of_rows if size_of(feed.shape) > 1 else of_rows.mean(axis=1)
            tensors[at] = [weights.reshape(len(positions), *feed.shape)]
        return tensors


def _for_each_row(weights: Sequence[Feed], view: View) -> tuple[Feed, ...]:
    return tuple(replace(feed, shape=(view.steps,)) for feed in weights)


def _stored_bytes(columns: Sequence[str], data: Windows) -> float:
    return sum(data.row_profiles[name].size for name in columns) / data.staged_rows


def _tensor_bytes(feed: Feed, data: Windows) -> float:
    shape = feed.fitted_shape([data.profiles[name].extents for name in feed.columns])
    if feed.dtype == "string" or None in shape:
        return _stored_bytes(feed.columns, data) * data.training.view.steps
    return size_of(shape) * np.dtype(feed.dtype).itemsize


def _held_bytes(
    data: Windows, views: list[View], row_bytes: list[float], cache_bytes: int, spread: int
) -> float:
    """Estimates what an example takes in memory, where it shares its rows with its neighbours.

    Examples of short series share few rows, so a cache too small for all is planned for the worst
    blocks.
    """
    counts, sizes = [], []
    for table in filter(None, (data.training, data.validation)):
        for block in table.starts.blocks:
            if block.count:
                distances = np.diff(block.places)
                rows = [np.minimum(distances, view.steps).sum() + view.steps for view in views]
                counts.append(block.count)
                sizes.append(np.dot(rows, row_bytes) + block.count * _EXAMPLE_BYTES)
    if sum(sizes) <= cache_bytes:
        return float(sum(sizes) / sum(counts))
    worst_first = np.argsort(np.divide(counts, sizes))
    examples, taken = (np.cumsum(np.take(each, worst_first)) for each in (counts, sizes))
    enough = np.searchsorted(taken, cache_bytes / 4)
    unshared = np.dot([view.steps for view in views], row_bytes) + _EXAMPLE_BYTES
    return float(min(taken[enough] / examples[enough] * spread, unshared))
