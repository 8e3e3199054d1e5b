"""Finds where series begin and where they have gaps, among rows that are sorted."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktf.columns import arrays
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.errors import SparkTFError
from sparktf.staging.selection import Series
from sparktf.windows.spacing import Spacing

# The bits of a row's flags.
NEW_SERIES = 1
NEW_STRETCH = 2  # of rows without a gap between them; a new series begins one too
LACKS_FEATURE = 4
LACKS_TARGET = 8
HELD_OUT = 16
FIRST_ROW = NEW_SERIES | NEW_STRETCH


@dataclass(frozen=True)
class Boundaries:
    series: Series
    types: Mapping[str, ColumnType]
    spacing: Spacing | None

    @classmethod
    def of(cls, series: Series, types: Mapping[str, ColumnType]) -> "Boundaries":
        """Makes the boundaries, or raises if the columns' types cannot tell or order series."""
        for name in series.by:
            if types[name].depth:
                raise SparkTFError(
                    f'Column {name!r} in window["by"] holds arrays. Give columns of single values.'
                )
        kind = types[series.order]
        if kind.depth or kind.dtype in ("string", "bool"):
            raise SparkTFError(
                f'Column {series.order!r} in window["order"] must hold numbers, dates or '
                "timestamps. Convert text with to_date() or to_timestamp()."
            )
        return cls(series, {name: types[name] for name in series.columns}, Spacing.of(series, kind))

    def row(self, columns: Columns, place: int) -> Columns:
        """Copies one row's series and time."""
        return {name: columns[name].take([place]) for name in self.series.columns}

    def flags(
        self, columns: Columns, previous: Columns | None, restarts: np.ndarray | None = None
    ) -> np.ndarray:
        """Flags the rows that begin a series or a stretch.

        `previous` is the row before them. The rows marked in `restarts` begin anew in any case.
        """
        self._check_present(columns)
        is_new = np.zeros(arrays.row_count(columns), bool) if restarts is None else restarts.copy()
        is_new[0] |= previous is None
        own = {name: columns[name] for name in self.series.columns}
        keys = arrays.joined([previous or self.row(columns, 0), own])
        times = keys[self.series.order]
        for name in self.series.by:
            is_new |= _changes(keys[name])
        if (repeats := ~(is_new | _changes(times))).any():
            raise SparkTFError(
                f"Two rows of a series have the same time: {self.described(keys, repeats.argmax())}"
                '. Drop or combine such rows, or add what tells them apart to window["by"].'
            )
        flags = is_new * np.uint8(FIRST_ROW)
        if self.spacing is not None:
            dtype = "float64" if self.types[self.series.order].is_float else "int64"
            distances = np.diff(arrays.to_numpy(times, dtype, self.series.order))
            if (is_close := ~is_new & (distances < self.spacing.least)).any():
                raise self._too_close(keys, is_close.argmax())
            flags |= (distances > self.spacing.most) * np.uint8(NEW_STRETCH)
        return flags

    def described(self, columns: Columns, place: int | np.integer) -> str:
        """Shows a row's series and time, as in "store='a', day=2024-03-01"."""
        return ", ".join(
            f"{name}={_shown(columns[name][place].as_py(), kind)}"
            for name, kind in self.types.items()
        )

    def _check_present(self, columns: Columns) -> None:
        for name in self.series.columns:
            if (absent := arrays.missing_rows(columns[name])).any():
                raise SparkTFError(
                    f"Column {name!r} has a null, NaN or infinity, so `window` cannot place the "
                    f"row with {self.described(columns, absent.argmax())}. Fill or drop such rows."
                )

    def _too_close(self, keys: Columns, place: int) -> SparkTFError:
        return SparkTFError(
            f'`window` has "every": {self.series.every!r}, but two rows of a series are closer '
            f"than that: {self.described(keys, place)} and {self.described(keys, place + 1)}. "
            'Correct "every", combine such rows, or leave "every" out to take the rows as they are.'
        )


def _changes(array: pa.Array) -> np.ndarray:
    return pc.not_equal(array[1:], array[:-1]).to_numpy(zero_copy_only=False)


def _shown(value: object, kind: ColumnType) -> str:
    if value is None:
        return "null"
    if kind.is_time and isinstance(value, int):
        if kind.origin == "date":
            return str(np.datetime64(value, "D"))
        return f"{np.datetime64(value, 'us')} UTC".replace("T", " ", 1).replace(".000000", "")
    return repr(value)[:200] if kind.dtype == "string" else str(value)
