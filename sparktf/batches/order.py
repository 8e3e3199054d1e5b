"""Which rows go to which worker at which step. Pure arithmetic on row numbers.

A pass is cut into global batches of `batch_size`, and each batch into near-equal shares. Rows
reach the shares in one of two ways:

- Sliced: all workers follow one order, and each takes its slice of every batch. The batches do not
  depend on the number of workers, but each worker has to read everything.
- Dealt: blocks of consecutive rows are shuffled and dealt out, and a worker shuffles the rows of
  as many blocks as it can hold. Each worker reads only its own part.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_Piece = range | np.ndarray


@dataclass(frozen=True)
class Position:
    """How far training has come."""

    passes: int = 0
    # (workers, steps) for each stretch of the current pass; several after a change of workers.
    legs: tuple[tuple[int, int], ...] = ()

    @property
    def steps(self) -> int:
        return sum(steps for _, steps in self.legs)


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
    block_rows: int | None = None  # set to deal blocks

    @property
    def steps(self) -> int:
        return -(-self.rows // self.batch_size)

    def advance(self, position: Position, steps: int, workers: int) -> Position:
        """`steps` must not go beyond the end of the pass."""
        if position.steps + steps == self.steps:
            return Position(position.passes + 1)
        earlier, done = _current_leg(position, workers)
        return Position(position.passes, (*earlier, (workers, done + steps)))

    def windows(self, position: Position, rank: int, workers: int) -> Iterator[Window]:
        """The rest of the pass."""
        if self.block_rows is None:
            return self._sliced(position, rank, workers)
        earlier, done = _current_leg(position, workers)
        starts = np.arange(0, self.rows, self.block_rows)
        if self.shuffle:
            self._random(position.passes).shuffle(starts)
        size = self.block_rows
        pieces: list[_Piece] = [range(at, min(at + size, self.rows)) for at in starts.tolist()]
        for leg, (count, steps) in enumerate(earlier):
            deal = _Deal(self, pieces, count, (position.passes, leg))
            pieces = [piece for each in range(count) for piece in deal.unused(each, steps)]
        return _Deal(self, pieces, workers, (position.passes, len(earlier))).windows(rank, done)

    def _sliced(self, position: Position, rank: int, workers: int) -> Iterator[Window]:
        order = self._random(position.passes).permutation(self.rows) if self.shuffle else None
        for first, end in _cuts(position.steps, self.steps, self._window_steps(workers)):
            totals = _totals(self.rows, self.batch_size, first, end)
            low, high = _boundary(totals, rank, workers), _boundary(totals, rank + 1, workers)
            sizes = high - low
            starts = np.arange(first, end) * self.batch_size + low
            rows = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
            yield Window(rows if order is None else order[rows], sizes, totals)

    def _window_steps(self, workers: int) -> int:
        return max(1, self.window_rows // -(-self.batch_size // workers))

    def _random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, len(keys), *keys])


class _Deal:
    """Gives each worker a consecutive stretch of `pieces`, as long as its shares add up to."""

    def __init__(
        self, schedule: Schedule, pieces: list[_Piece], workers: int, keys: tuple[int, int]
    ) -> None:
        self._schedule, self._pieces, self._workers, self._keys = schedule, pieces, workers, keys
        self._ends = np.cumsum([len(piece) for piece in pieces])
        self._rows = int(self._ends[-1])
        self._steps = -(-self._rows // schedule.batch_size)
        self._cuts = _cuts(0, self._steps, schedule._window_steps(workers))

    def windows(self, rank: int, done: int) -> Iterator[Window]:
        for first, end in self._cuts:
            if end <= done:
                continue
            start = self._offset(rank, first)
            found = self._between(start, self._offset(rank, end))
            rows = np.concatenate([np.empty(0, np.int64), *map(_numbers, found)])
            if self._schedule.shuffle:
                self._schedule._random(*self._keys, rank, first).shuffle(rows)
            first = max(first, done)
            totals = _totals(self._rows, self._schedule.batch_size, first, end)
            low, high = (_boundary(totals, each, self._workers) for each in (rank, rank + 1))
            yield Window(rows[self._offset(rank, first) - start :], high - low, totals)

    def unused(self, rank: int, done: int) -> list[_Piece]:
        """The rows that `rank` has left after `done` steps."""
        window = next(self.windows(rank, done))
        after = self._offset(rank, done + len(window.sizes))
        return [np.sort(window.rows), *self._between(after, self._offset(rank, self._steps))]

    def _offset(self, rank: int, step: int) -> int:
        """Where the rows for this step begin: after lower ranks' rows and this rank's so far."""
        lower = self._below(rank, self._steps)
        return lower + self._below(rank + 1, step) - self._below(rank, step)

    def _below(self, rank: int, steps: int) -> int:
        """How many rows the ranks below `rank` use in the first `steps` steps."""
        size = self._schedule.batch_size
        full, rest = divmod(min(steps * size, self._rows), size)
        whole, partial = _boundary(np.array([size, rest]), rank, self._workers)
        return int(full * whole + partial)

    def _between(self, start: int, stop: int) -> list[_Piece]:
        found = []
        for index in range(int(np.searchsorted(self._ends, start, "right")), len(self._pieces)):
            begins = int(self._ends[index]) - len(self._pieces[index])
            if begins >= stop:
                break
            found.append(self._pieces[index][max(start - begins, 0) : stop - begins])
        return found


def _current_leg(position: Position, workers: int) -> tuple[tuple[tuple[int, int], ...], int]:
    """The finished legs, and the steps done in the one that these workers continue."""
    if position.legs and position.legs[-1][0] == workers:
        return position.legs[:-1], position.legs[-1][1]
    return position.legs, 0


def _cuts(first: int, end: int, longest: int) -> list[tuple[int, int]]:
    """Equal parts, since a short last window would be poorly mixed."""
    count = -(-(end - first) // longest)
    return list(pairwise(first + (end - first) * index // count for index in range(count + 1)))


def _totals(rows: int, batch_size: int, first: int, end: int) -> np.ndarray:
    return np.minimum(batch_size, rows - np.arange(first, end) * batch_size)


def _boundary(totals: np.ndarray, rank: int, workers: int) -> np.ndarray:
    """Where the share of `rank` begins in each batch. Rank 0 always has a row."""
    return -(-totals * rank // workers)


def _numbers(piece: _Piece) -> np.ndarray:
    return np.arange(piece.start, piece.stop) if isinstance(piece, range) else piece
