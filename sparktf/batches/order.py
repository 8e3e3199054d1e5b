"""Which rows go to which worker at which step. Pure arithmetic on row numbers.

A pass is cut into batches of `batch_size`, which never depend on the number of workers, and each
worker takes its slice of every batch. The batches are made in one of two ways:

- From one order of all rows. Each worker has to read everything.
- From lanes. A window of steps draws on some blocks of consecutive rows. Each block feeds one lane,
  which is the same few places in every batch, so a worker reads only the blocks of its own places.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from sparktf._arithmetic import ceil_div


@dataclass(frozen=True)
class Position:
    """How far training has come."""

    passes: int = 0
    steps: int = 0  # of the current pass
    legs: tuple[tuple[int, int], ...] = ()  # only in a pass that `dealt_order` has to finish


@dataclass(frozen=True)
class Window:
    """One worker's rows for some consecutive steps."""

    rows: np.ndarray
    sizes: np.ndarray  # this worker's rows at each step; may be 0
    totals: np.ndarray  # all workers' rows at each step


@dataclass(frozen=True)
class Schedule:
    rows: int
    batch_size: int
    seed: int
    shuffle: bool
    window_rows: int  # about how many rows a worker may hold
    block_rows: int | None = None  # set to use lanes

    @property
    def steps(self) -> int:
        return ceil_div(self.rows, self.batch_size)

    def advance(self, position: Position, steps: int, workers: int) -> Position:
        """Returns the position after `steps` more steps.

        They must not go beyond the end of the pass.
        """
        if position.steps + steps == self.steps:
            return Position(position.passes + 1)
        return replace(position, steps=position.steps + steps)

    def windows(self, position: Position, rank: int, workers: int) -> Iterator[Window]:
        """Yields this rank's windows for the rest of the pass."""
        if self.block_rows is None:
            return self._sliced(position, rank, workers)
        return _Lanes(self, self.block_rows, position.passes, workers).windows(position.steps, rank)

    def window_steps(self, workers: int) -> int:
        return max(1, self.window_rows // ceil_div(self.batch_size, workers))

    def random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(keys), *keys])

    def _sliced(self, position: Position, rank: int, workers: int) -> Iterator[Window]:
        order = self.random(position.passes).permutation(self.rows) if self.shuffle else None
        for first, end in cuts(position.steps, self.steps, self.window_steps(workers)):
            totals = batch_sizes(self.rows, self.batch_size, first, end)
            low, high = boundary(totals, rank, workers), boundary(totals, rank + 1, workers)
            rows = _runs(np.arange(first, end) * self.batch_size + low, high - low)
            yield Window(rows if order is None else order[rows], high - low, totals)


class _Lanes:
    """The order of one pass that is made from lanes.

    Its blocks are numbered by lane, by window, and among those that are mixed.
    """

    def __init__(self, schedule: Schedule, block_rows: int, passes: int, workers: int) -> None:
        self._schedule, self._passes, self._workers = schedule, passes, workers
        size = schedule.batch_size
        blocks = max(1, max(schedule.window_rows, size) // block_rows)
        self._count = min(blocks, size)
        # Rows are shuffled within a window, and otherwise its length has no effect on them.
        longest = schedule.window_steps(1 if schedule.shuffle else workers)
        self._cuts = cuts(0, schedule.steps, longest)
        # The rows that all lower lanes have used by the start and by the end of each window.
        whole, rest = np.divmod(np.minimum(np.array(self._cuts) * size, schedule.rows), size)
        lanes = np.arange(self._count + 1)[:, None, None]
        below = whole * boundary(size, lanes, self._count) + boundary(rest, lanes, self._count)
        lane_rows = np.diff(np.diff(below, axis=0), axis=2)
        mixed = blocks // self._count  # the blocks that feed one lane in one window
        self._lengths = np.diff(boundary(lane_rows, np.arange(mixed + 1), mixed), axis=2)
        # The blocks lie end to end in the table, in this order.
        order = np.arange(self._lengths.size)
        if schedule.shuffle:
            schedule.random(passes).shuffle(order)
        self._starts = np.empty_like(self._lengths)
        self._starts.flat[order] = _before(self._lengths.ravel()[order])

    def windows(self, done: int, rank: int) -> Iterator[Window]:
        schedule = self._schedule
        for index, (first, end) in enumerate(self._cuts):
            if end <= done:
                continue
            totals = batch_sizes(schedule.rows, schedule.batch_size, first, end)
            low, high = (boundary(totals, each, self._workers) for each in (rank, rank + 1))
            rows = np.empty((high - low).sum(), np.int64)
            for lane in range(self._count):
                begins, ends = (boundary(totals, each, self._count) for each in (lane, lane + 1))
                start = np.maximum(begins, low)  # of the places that lane and share have in common
                lengths = np.maximum(np.minimum(ends, high) - start, 0)
                if lengths.any():
                    in_lane = _runs(_before(ends - begins) + start - begins, lengths)
                    in_share = _runs(_before(high - low) + start - low, lengths)
                    rows[in_share] = self._rows(lane, index)[in_lane]
            sizes, skipped = high - low, max(done - first, 0)
            yield Window(rows[sizes[:skipped].sum() :], sizes[skipped:], totals[skipped:])

    def _rows(self, lane: int, window: int) -> np.ndarray:
        rows = _runs(self._starts[lane, window], self._lengths[lane, window])
        if self._schedule.shuffle:
            self._schedule.random(self._passes, lane, window).shuffle(rows)
        return rows


def cuts(first: int, end: int, longest: int) -> list[tuple[int, int]]:
    """Cuts the steps from `first` to `end` into ranges of at most `longest` steps.

    The ranges are near-equal, since a short last window would be poorly mixed.
    """
    count = ceil_div(end - first, longest)
    return list(pairwise(first + (end - first) * index // count for index in range(count + 1)))


def batch_sizes(rows: int, batch_size: int, first: int, end: int) -> np.ndarray:
    return np.minimum(batch_size, rows - np.arange(first, end) * batch_size)


def boundary(total: Any, part: Any, parts: Any) -> Any:
    """Returns where part number `part` begins when `total` is cut into near-equal `parts`.

    It takes numbers, arrays or tensors. Part 0 has a row if any part has.
    """
    return ceil_div(total * part, parts)


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Joins the ranges of consecutive numbers that have these starts and lengths."""
    return np.repeat(starts - _before(lengths), lengths) + np.arange(lengths.sum())


def _before(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths
