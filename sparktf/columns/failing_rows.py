"""Finds the rows of a batch on which a function fails, and describes them."""

import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparktf.columns.arrays import Columns
from sparktf.errors import SparkTFError

_SHOWN_BYTES = 24
_SHOWN_COLUMNS = 20
_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


class RowError(SparkTFError):
    """An error that a backend raises where the values of a row may be the cause."""


@dataclass(frozen=True)
class Failure:
    place: int  # in the batch
    reason: str

    def described(self, columns: Columns) -> str:
        cells = {name: array[self.place].as_py() for name, array in columns.items()}
        shown = [f"{name}={_shown(cell)}" for name, cell in cells.items()][:_SHOWN_COLUMNS]
        return f"which has {', '.join(shown)}: {self.reason}"


def by_halves(
    call: Callable[[np.ndarray], Any], places: np.ndarray
) -> Iterator[tuple[np.ndarray, Any] | Failure]:
    """Calls `call` on the rows, and again on each half of any rows on which it fails.

    It yields, in order, the results for the rows that work and the failures of the others.
    """
    try:
        result = call(places)
    except RowError as error:
        reason = str(error)
    else:
        yield places, result
        return
    if len(places) == 1:
        yield Failure(int(places[0]), reason)
        return
    for half in np.array_split(places, 2):
        yield from by_halves(call, half)


def _shown(cell: Any) -> str:
    if isinstance(cell, bytes):
        return f"<{len(cell):,} bytes, {cell[:_SHOWN_BYTES]!r}...>"
    return _SHORT.repr(cell)
