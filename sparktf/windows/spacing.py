"""How far apart two rows of a series are when no row is missing between them.

Days and months differ in length, so the distance is a range. That needs no time zone, and so holds
whichever zone the session has, and for series from several zones in one table.
"""

import re
from dataclasses import dataclass

import numpy as np

from sparktf.columns.arrays import ColumnType
from sparktf.errors import SparkTFError
from sparktf.staging.selection import Series

_HOUR = 3_600_000_000
_DAY = 24 * _HOUR
_MICROSECONDS = {"microsecond": 1, "millisecond": 1000, "second": 10**6, "minute": 60 * 10**6}
_MICROSECONDS |= {"hour": _HOUR}
_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_INTERVAL = re.compile(rf"\s*(\d{{1,9}})\s*({'|'.join([*_MICROSECONDS, *_DAYS, *_MONTHS])})s?\s*")
_CALENDAR_MONTHS = 4800  # after which leap years repeat
_ROUNDING = 0.01  # of a distance between floats


@dataclass(frozen=True)
class Spacing:
    """The range of distances, in days for dates and in microseconds for timestamps."""

    least: float
    most: float

    @classmethod
    def of(cls, series: Series, kind: ColumnType) -> "Spacing | None":
        """Converts "every" for `kind`, the type of the column that orders the rows."""
        every = series.every
        if every is None:
            return None

        def unsuited(holds: str, advice: str) -> SparkTFError:
            return SparkTFError(
                f'`window` has "every": {every!r}, but column {series.order!r} holds {holds}. '
                f"Give {advice}."
            )

        if not isinstance(every, str):
            if kind.origin == "timestamp":
                raise unsuited("timestamps", f'an interval, such as "{every:g} seconds"')
            if kind.is_float:
                return cls(every * (1 - _ROUNDING), every * (1 + _ROUNDING))
            if every % 1:
                raise unsuited("dates" if kind.is_time else "whole numbers", "a whole number")
            return cls(every, every)
        if not kind.is_time:
            raise unsuited("numbers", "a number, or convert the column to dates or timestamps")
        count, unit = interval(every)
        if unit in _MICROSECONDS:
            exact = count * _MICROSECONDS[unit]
            if kind.origin == "timestamp":
                return cls(exact, exact)
            if exact % _DAY:
                raise unsuited("dates", 'whole days, such as "1 day"')
            return cls(exact // _DAY, exact // _DAY)
        least, most = _days(count, unit)
        if kind.origin == "date":
            return cls(least, most)
        return cls(least * _DAY - _HOUR, most * _DAY + _HOUR)  # clocks change by an hour


def interval(text: str) -> tuple[int, str]:
    """Parses the count and the unit of an interval such as "15 minutes"."""
    match = _INTERVAL.fullmatch(text.lower())
    if match is None or not int(match[1]):
        raise ValueError("an interval")
    return int(match[1]), match[2]


def _days(count: int, unit: str) -> tuple[int, int]:
    """Finds the fewest and the most days that so many units have."""
    if unit in _DAYS:
        return count * _DAYS[unit], count * _DAYS[unit]
    first = np.arange(_CALENDAR_MONTHS).astype("datetime64[M]")
    last = first + np.timedelta64(count * _MONTHS[unit], "M")
    days = (last.astype("datetime64[D]") - first.astype("datetime64[D]")).astype(np.int64)
    return int(days.min()), int(days.max())
