"""Sets a seeded fraction of the rows apart, by row number alone.

Nothing is stored for each row, and the choice does not depend on partitioning or on the DataFrame
giving the same rows twice. The smaller side takes one random row from each of as many equal
stretches as it has rows, so even sorted data is split evenly.
"""

from dataclasses import dataclass

import numpy as np

from sparktf.errors import SparkTFError


@dataclass(frozen=True)
class Split:
    rows: int
    held_out: int
    seed: int

    @classmethod
    def of(cls, rows: int, fraction: float, seed: int) -> "Split":
        held_out = round(rows * fraction)
        if not 0 < held_out < rows:
            side = "train" if held_out else "validate"
            raise SparkTFError(
                f"validation_split={fraction} of {rows} rows leaves none to {side} on."
            )
        if rows * min(held_out, rows - held_out) >= 2**63:
            raise SparkTFError(
                f"validation_split={fraction} cannot divide {rows:,} rows. Use a smaller fraction, "
                "or validation_col."
            )
        return cls(rows, held_out, seed)

    def training_rows(self, indices: np.ndarray) -> np.ndarray:
        """The row numbers of the training rows with these indices."""
        return self._others(indices) if self._picks == self.held_out else self._picked(indices)

    def validation_rows(self, indices: np.ndarray) -> np.ndarray:
        return self._picked(indices) if self._picks == self.held_out else self._others(indices)

    def is_training(self, rows: np.ndarray) -> np.ndarray:
        is_picked = self._picked(((rows + 1) * self._picks - 1) // self.rows) == rows
        return is_picked != (self._picks == self.held_out)

    @property
    def _picks(self) -> int:
        return min(self.held_out, self.rows - self.held_out)

    def _picked(self, stretch: np.ndarray) -> np.ndarray:
        start = stretch * self.rows // self._picks
        length = (stretch + 1) * self.rows // self._picks - start
        return start + (_scramble(stretch, self.seed) % length.astype(np.uint64)).astype(np.int64)

    def _others(self, indices: np.ndarray) -> np.ndarray:
        count = self.rows - self._picks
        stretch = ((indices + 1) * self._picks - 1) // count
        row = indices + stretch  # each earlier stretch has lost one row
        return row + (row >= self._picked(stretch))


def _scramble(numbers: np.ndarray, seed: int) -> np.ndarray:
    """Gives each number its random value by SplitMix64, which needs none of the earlier ones."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
