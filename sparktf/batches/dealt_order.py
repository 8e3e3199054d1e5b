"""Finishes a streamed pass that a checkpoint of format 1 has begun, so that no row is missed.

In that order, shuffled blocks are dealt out to the workers, so it depends on how many they are.
`Position.legs` has the workers and the steps of each stretch of the pass.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparktf._arithmetic import ceil_div
from sparktf.batches.order import Position, Schedule, Window, batch_sizes, boundary, cuts

_Piece = range | np.ndarray


class DealtSchedule(Schedule):
    def advance(self, position: Position, steps: int, workers: int) -> Position:
        advanced = super().advance(position, steps, workers)
        if not advanced.legs:
            return advanced
        earlier, done = _current_leg(position, workers)
        return replace(advanced, legs=(*earlier, (workers, done + steps)))

    def windows(self, position: Position, rank: int, workers: int) -> Iterator[Window]:
        if not position.legs or self.block_rows is None:
            return super().windows(position, rank, workers)
        earlier, done = _current_leg(position, workers)
        starts = np.arange(0, self.rows, self.block_rows)
        if self.shuffle:
            self.random(position.passes).shuffle(starts)
        size = self.block_rows
        pieces: list[_Piece] = [range(at, min(at + size, self.rows)) for at in starts.tolist()]
        for leg, (count, steps) in enumerate(earlier):
            deal = _Deal(self, pieces, count, (position.passes, leg))
            pieces = [piece for each in range(count) for piece in deal.unused(each, steps)]
        return _Deal(self, pieces, workers, (position.passes, len(earlier))).windows(rank, done)


class _Deal:
    """Gives each worker a consecutive stretch of `pieces`, as long as its shares add up to."""

    def __init__(
        self, schedule: Schedule, pieces: list[_Piece], workers: int, keys: tuple[int, int]
    ) -> None:
        self._schedule, self._pieces, self._workers, self._keys = schedule, pieces, workers, keys
        self._ends = np.cumsum([len(piece) for piece in pieces])
        self._rows = int(self._ends[-1])
        self._steps = ceil_div(self._rows, schedule.batch_size)
        self._cuts = cuts(0, self._steps, schedule.window_steps(workers))

    def windows(self, rank: int, done: int) -> Iterator[Window]:
        for first, end in self._cuts:
            if end <= done:
                continue
            start = self._offset(rank, first)
            found = self._between(start, self._offset(rank, end))
            rows = np.concatenate([np.empty(0, np.int64), *map(_numbers, found)])
            if self._schedule.shuffle:
                self._schedule.random(*self._keys, rank, first).shuffle(rows)
            first = max(first, done)
            totals = batch_sizes(self._rows, self._schedule.batch_size, first, end)
            low, high = (boundary(totals, each, self._workers) for each in (rank, rank + 1))
            yield Window(rows[self._offset(rank, first) - start :], high - low, totals)

    def unused(self, rank: int, done: int) -> list[_Piece]:
        """The rows that `rank` has left after `done` steps."""
        window = next(self.windows(rank, done))
        after = self._offset(rank, done + len(window.sizes))
        return [np.sort(window.rows), *self._between(after, self._offset(rank, self._steps))]

    def _offset(self, rank: int, step: int) -> int:
        """Returns where a rank's rows for a step begin: after lower ranks' and its own so far."""
        lower = self._below(rank, self._steps)
        return lower + self._below(rank + 1, step) - self._below(rank, step)

    def _below(self, rank: int, steps: int) -> int:
        """How many rows the ranks below `rank` use in the first `steps` steps."""
        size = self._schedule.batch_size
        full, rest = divmod(min(steps * size, self._rows), size)
        whole, partial = boundary(np.array([size, rest]), rank, self._workers)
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
    if position.legs[-1][0] == workers:
        return position.legs[:-1], position.legs[-1][1]
    return position.legs, 0


def _numbers(piece: _Piece) -> np.ndarray:
    return np.arange(piece.start, piece.stop) if isinstance(piece, range) else piece
