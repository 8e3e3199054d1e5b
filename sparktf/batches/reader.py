"""A worker's stream of batches, within a memory budget."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from sparktf._arithmetic import ceil_div
from sparktf.batches.loading import Layout, Loaded, Tensors
from sparktf.batches.order import Position, Schedule, Window
from sparktf.batches.split import Split
from sparktf.errors import SparkTFError
from sparktf.staging.tables import Prepared, Table

_GROUP_BYTES = 8 << 20
_SAMPLE_ROWS = 5
_BLOCKS_PER_WINDOW = 64
# Training and validation each hold one window and load the next.
_WINDOWS_PER_CACHE = 4
_LARGEST_SHARE_BYTES = 2**31 - 1

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class ReadingPlan:
    """Which rows the workers read, in what order, and whether they keep them in memory.

    It is made on the driver, so that all workers agree on it.
    """

    data: Prepared
    layout: Layout
    training: Schedule
    validation: Schedule | None
    split: Split | None
    cached: bool

    @classmethod
    def of(
        cls,
        data: Prepared,
        layout: Layout,
        cache_bytes: int,
        *,
        batch_size: int,
        workers: int,
        shuffle: bool,
        seed: int,
        validation_split: float | None = None,
    ) -> "ReadingPlan":
        share = ceil_div(min(batch_size, data.rows), workers) * layout.tensor_row_bytes
        if share > _LARGEST_SHARE_BYTES:
            raise SparkTFError(
                f"One worker's share of a batch would take {share / 2**30:.1f} GiB, and the limit "
                f"is 2 GiB. A row takes {layout.tensor_row_bytes:,.0f} bytes: lower batch_size."
            )
        split = Split.of(data.rows, validation_split, seed) if validation_split else None
        held_out = split.held_out if split else data.rows - data.training.rows
        cache_rows = int(cache_bytes / layout.held_row_bytes)
        cached = data.rows <= cache_rows
        window = max(1, cache_rows // _WINDOWS_PER_CACHE)
        block = None if cached else _block_rows(data, max(window, batch_size))
        training = Schedule(
            data.rows - held_out, batch_size, seed, shuffle, window, block if shuffle else None
        )
        validation = (
            Schedule(held_out, batch_size, seed, False, window, block) if held_out else None
        )
        return cls(data, layout, training, validation, split, cached)

    def for_evaluation(self) -> "ReadingPlan":
        """Returns the plan for one pass in which order does not matter.

        No worker then needs to read everything.
        """
        rows = max(self.training.window_rows, self.training.batch_size)
        block = None if self.cached else _block_rows(self.data, rows)
        return replace(self, training=replace(self.training, block_rows=block))

    def open(self, rank: int, workers: int) -> tuple["Reader", "Reader | None"]:
        """Returns one worker's readers of the training rows and of the validation rows."""
        source = _Source(self.data.training, self.layout, self.cached)
        numbering = self.split.training_rows if self.split else None
        training = Reader(source, self.training, numbering, rank, workers)
        if self.validation is None:
            return training, None
        if self.data.validation:
            source = _Source(self.data.validation, self.layout, self.cached)
        numbering = self.split.validation_rows if self.split else None
        return training, Reader(source, self.validation, numbering, rank, workers)


def _block_rows(data: Prepared, window_rows: int) -> int:
    return max(window_rows // _BLOCKS_PER_WINDOW, data.block_rows)


@dataclass(frozen=True)
class BatchGroup:
    """One worker's batches for consecutive steps, one after another in the same tensors.

    Groups have the same number of steps on every worker.
    """

    tensors: Tensors | None  # None for a single step at which this worker has no rows
    sizes: np.ndarray
    totals: np.ndarray


class _Source:
    def __init__(self, table: Table, layout: Layout, cached: bool) -> None:
        self.table, self.layout, self._cached = table, layout, cached
        self._everything: Loaded | None = None

    def load(self, rows: np.ndarray) -> tuple[Loaded | None, np.ndarray]:
        """Loads these rows, and returns them with the position of each among what is loaded."""
        if self._cached:
            if self._everything is None:
                self._everything = self.layout.load(self.table, np.arange(self.table.rows))
            return self._everything, rows
        order = np.argsort(rows)
        positions = np.empty_like(order)
        positions[order] = np.arange(len(rows))
        return self.layout.load(self.table, rows[order]) if len(rows) else None, positions


_Loaded = tuple[Window, Loaded | None, np.ndarray]


class Reader:
    def __init__(
        self,
        source: _Source,
        schedule: Schedule,
        numbering: Callable[[np.ndarray], np.ndarray] | None,
        rank: int,
        workers: int,
    ) -> None:
        self._source, self._numbering, self._rank, self._workers = source, numbering, rank, workers
        self.seek(schedule, Position())

    def seek(self, schedule: Schedule, position: Position) -> None:
        self.schedule, self.position = schedule, position
        self._windows: Iterator[_Loaded] = iter(())
        self._current: _Loaded | None = None
        self._step = self._row = 0

    def sample(self, numbers: Iterable[int]) -> Tensors:
        """Returns tensors of some of the table's first rows, which are the same on every worker.

        `numbers` choose among those few rows, and wrap around.
        """
        loaded, count = self._first_rows
        return loaded.take(np.fromiter(numbers, np.int64) % count)

    @cached_property
    def _first_rows(self) -> tuple[Loaded, int]:
        table = self._source.table
        count = min(table.rows, _SAMPLE_ROWS, 2 * self.share_rows)
        return self._source.layout.load(table, np.arange(count)), count

    @property
    def share_rows(self) -> int:
        """The most rows that a worker has at one step."""
        return ceil_div(min(self.schedule.batch_size, self.schedule.rows), self._workers)

    def read(self, steps: int) -> Iterator[BatchGroup]:
        """Yields the batches of exactly `steps` steps, going on into the next pass if need be."""
        layout = self._source.layout
        share_bytes = layout.tensor_row_bytes * ceil_div(self.schedule.batch_size, self._workers)
        longest = 1 if layout.densifies else max(1, int(_GROUP_BYTES / share_bytes))
        while steps:
            group = self._next_group(min(steps, longest))
            steps -= len(group.sizes)
            self.position = self.schedule.advance(self.position, len(group.sizes), self._workers)
            yield group

    def _next_group(self, most: int) -> BatchGroup:
        if self._current is None:
            self._current = next(self._windows, None)
            if self._current is None:
                windows = self.schedule.windows(self.position, self._rank, self._workers)
                self._windows = _one_ahead(map(self._load, windows))
                self._current = next(self._windows)
        window, loaded, positions = self._current
        sizes = window.sizes[self._step : self._step + most]
        short = window.totals[self._step : self._step + most] < self._workers
        if short.any():  # some worker has no rows at that step
            sizes = sizes[: max(1, int(short.argmax()))]
        rows = int(sizes.sum())
        tensors = loaded.take(positions[self._row : self._row + rows]) if loaded and rows else None
        group = BatchGroup(tensors, sizes, window.totals[self._step : self._step + len(sizes)])
        self._step, self._row = self._step + len(sizes), self._row + rows
        if self._step == len(window.sizes):
            self._current, self._step, self._row = None, 0, 0
        return group

    def _load(self, window: Window) -> _Loaded:
        rows = self._numbering(window.rows) if self._numbering else window.rows
        return window, *self._source.load(rows)


def _one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Loads the next item in the background, so a slow store overlaps with training."""
    # Its thread ends when it is dropped. To wait for that could deadlock, since the garbage
    # collector may close this generator in any thread, even one that holds threading's own lock.
    pool = ThreadPoolExecutor(1)
    upcoming = pool.submit(next, items, None)
    while (item := upcoming.result()) is not None:
        upcoming = pool.submit(next, items, None)
        yield item
