"""The rule for nulls, NaNs and infinities."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sparktf.columns import arrays
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.errors import SparkTFError, counted


@dataclass(frozen=True)
class MissingRule:
    mode: str  # "error", "skip" or "keep"
    passed_on: frozenset[str]  # columns whose missing values reach the model, as NaN or as ""

    @classmethod
    def of(cls, mode: str, features: Mapping[str, ColumnType]) -> "MissingRule":
        """Makes the rule. `features` are the columns that serve as features and nothing else."""
        fillable = [name for name, kind in features.items() if kind.is_float or not kind.depth]
        return cls(mode, frozenset(fillable if mode == "keep" else ()))

    def inspect(self, columns: Columns) -> tuple[np.ndarray | None, dict[str, int]]:
        """Which rows are complete (None if all are), and each column's count of missing values."""
        absent = {
            name: found
            for name, array in columns.items()
            if name not in self.passed_on and (found := arrays.missing_rows(array)).any()
        }
        complete = ~np.logical_or.reduce(list(absent.values())) if absent else None
        return complete, {name: int(found.sum()) for name, found in absent.items()}

    def enforce(self, counts: Mapping[str, int], among: str = "") -> None:
        if not counts or self.mode == "skip":
            return
        listed = ", ".join(
            f"column {name!r} in {counted(count, 'row')}" for name, count in counts.items()
        )
        advice = 'Fill or drop such rows. KerasEstimator and KerasModel also take missing="skip".'
        if self.mode == "keep":
            advice += ' missing="keep" covers features only, and among arrays those of floats.'
        raise SparkTFError(f"Found a null, NaN or infinity: {listed}{among}. {advice}")
