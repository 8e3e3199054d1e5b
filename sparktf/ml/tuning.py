"""What changes when a fit is one of a tuner's many."""

import textwrap
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sparktf.engine.rows import Rows


def inside_tuner() -> bool:
    """Tells whether one of Spark's tuners is calling.

    A tuner that wraps a Pipeline calls plain `fit`, so only the stack can tell.
    """
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "pyspark.ml.tuning" in modules


def title(grid_point: Mapping[str, Any]) -> str:
    """Returns a fit's title from its point of the grid, such as "batch_size=64, model=wide"."""
    settings = (f"{name}={_short(value)}" for name, value in grid_point.items())
    return ", ".join(settings)


def name_of(value: Any) -> str | None:
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return name if isinstance(name, str) else None


def _short(value: Any) -> str:
    return name_of(value) or textwrap.shorten(repr(value), 60, placeholder="...")


class GridFits(Iterator[tuple[int, Any]]):
    """The thread-safe iterator of `fitMultiple`. Its fits share `rows` until the last is over."""

    def __init__(self, rows: Rows, fit: Callable[[int], Any], count: int) -> None:
        self._rows, self._fit = rows, fit
        self._indices = iter(range(count))
        self._unfinished = count
        self._lock = threading.Lock()

    def __next__(self) -> tuple[int, Any]:
        with self._lock:
            index = next(self._indices)
        try:
            return index, self._fit(index)
        finally:
            with self._lock:
                self._unfinished -= 1
                if not self._unfinished:
                    self._rows.close()
