"""Finds the rows of a batch on which a TensorFlow function fails, and describes them."""

import re
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparktf.columns.arrays import Columns

_SHOWN_BYTES = 24
_SHOWN_COLUMNS = 20
_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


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
    """In order, the results for the rows that work, and the failures of the others."""
    try:
        result = call(places)
    except Exception as error:
        if not _may_be_a_rows_fault(error):
            raise
        reason = _reason(error)
    else:
        yield places, result
        return
    if len(places) == 1:
        yield Failure(int(places[0]), reason)
        return
    for half in np.array_split(places, 2):
        yield from by_halves(call, half)


def _may_be_a_rows_fault(error: Exception) -> bool:
    from tensorflow import errors

    kinds = errors.InvalidArgumentError, errors.OutOfRangeError, errors.DataLossError
    return isinstance(error, (*kinds, errors.NotFoundError))


def _reason(error: Any) -> str:
    """Without the graph's nodes and the stacks that defined them."""
    text = error.message.rpartition("unavailable>")[2].rpartition("root error(s) found.")[2]
    lines = [line.strip() for line in text.split("[[")[0].strip().splitlines() if line.strip()]
    return re.sub(r"^\(0\) [A-Z_]+: +", "", lines[-1] if lines else type(error).__name__).rstrip(
        "."
    )


def _shown(cell: Any) -> str:
    if isinstance(cell, bytes):
        return f"<{len(cell):,} bytes, {cell[:_SHOWN_BYTES]!r}...>"
    return _SHORT.repr(cell)
