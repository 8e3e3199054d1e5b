"""Sum and gather as rounds of messages, for any number of workers W. Knows nothing of sockets.

In each round every rank sends to the rank at some distance, and receives from the rank at the same
distance on its other side. The distances are W halved again and again, rounding up (Träff, 2024).

- A gather takes log2(W) rounds. So does a small sum, which gathers and adds in the order of ranks.
- A large sum is cut into W blocks. In log2(W) rounds each rank gets the total of one, and then the
  totals are gathered. A rank sends 2 (W - 1) / W times the array, the least that is possible.
"""

from collections.abc import Callable

import numpy as np

# Sends pieces to one rank while it fills pieces from another: (to, pieces, source, pieces).
Swap = Callable[[int, list[np.ndarray], int, list[np.ndarray]], None]

# A sum is small if gathering it has a rank send no more than this.
SMALL_BYTES = 1 << 18


def peers_of(rank: int, size: int) -> set[int]:
    return {(rank + side * near) % size for near, _ in _halvings(size) for side in (1, -1)}


class Rounds:
    def __init__(self, rank: int, size: int, swap: Swap, small_bytes: int = SMALL_BYTES) -> None:
        self._rank, self._size, self._swap, self._small_bytes = rank, size, swap, small_bytes
        self._halvings = _halvings(size)

    def gather(self, vector: np.ndarray) -> np.ndarray:
        rows = np.empty((self._size, vector.size), vector.dtype)
        rows[self._rank] = vector
        self._spread(rows.reshape(-1))
        return rows

    def sum(self, array: np.ndarray) -> np.ndarray:
        if array.nbytes * (self._size - 1) <= self._small_bytes:
            total, *others = self.gather(array.reshape(-1))
            for row in others:
                total += row
            return total.reshape(array.shape)
        # Every call begins between neighbours, so ranks whose calls differ are sure to meet.
        self._swap(self._at(-1), [], self._at(1), [])
        total = array.flatten()
        self._add_up(total)
        self._spread(total)
        return total.reshape(array.shape)

    def _add_up(self, values: np.ndarray) -> None:
        """Leaves each rank with the total of its own block."""
        for near, far in self._halvings:
            kept = self._blocks(values, 0, far - near)
            arriving = [np.empty_like(each) for each in kept]
            self._swap(self._at(near), self._blocks(values, near, far), self._at(-near), arriving)
            for own, theirs in zip(kept, arriving, strict=True):
                own += theirs

    def _spread(self, values: np.ndarray) -> None:
        """Gives every rank each rank's own block."""
        for near, far in reversed(self._halvings):
            known, missing = self._blocks(values, 0, far - near), self._blocks(values, near, far)
            self._swap(self._at(-near), known, self._at(near), missing)

    def _blocks(self, values: np.ndarray, first: int, end: int) -> list[np.ndarray]:
        """Returns views of the blocks from `first` up to `end`, counted from this rank's own.

        There are two views where the blocks wrap around, and otherwise one.
        """
        start, stop = (len(values) * self._at(each) // self._size for each in (first, end))
        if self._at(first) < self._at(end):
            return [values[start:stop]]
        return [values[start:], values[:stop]]

    def _at(self, distance: int) -> int:
        return (self._rank + distance) % self._size


def _halvings(size: int) -> list[tuple[int, int]]:
    """Halves `size` down to 1, rounding up, and pairs each half with its whole.

    For 5 that gives (3, 5), (2, 3), (1, 2).
    """
    pairs = []
    while size > 1:
        pairs.append(((size + 1) // 2, size))
        size = pairs[-1][0]
    return pairs
