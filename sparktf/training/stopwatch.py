"""Divides a worker's time among the parts of training, and compares it with the others'."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

PARTS = ("input", "compute", "exchange", "validation", "callbacks", "checkpoints")


class Stopwatch:
    """Adds up the seconds that a worker spends on each part of training.

    Each moment counts for one part: the innermost that is `on`, or else "compute".
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds = dict.fromkeys(PARTS, 0.0)
        self._part, self._since = "compute", time.perf_counter()

    @contextmanager
    def on(self, part: str) -> Iterator[None]:
        outer = self._switch(part)
        try:
            yield
        finally:
            self._switch(outer)

    def move_to_exchange(self, seconds: float) -> None:
        """Moves the seconds of the exchange within a step from "compute" to "exchange"."""
        self._seconds["compute"] -= seconds
        self._seconds["exchange"] += seconds

    def read(self) -> np.ndarray:
        """Returns the seconds of each of `PARTS`."""
        self._switch(self._part)
        return np.maximum(list(self._seconds.values()), 0)

    def _switch(self, part: str) -> str:
        now, before = time.perf_counter(), self._part
        self._seconds[before] += now - self._since
        self._part, self._since = part, now
        return before


def summary(readings: np.ndarray, hosts: Sequence[str]) -> dict[str, Any]:
    """Describes the workers' `readings`, a row for each, as plain data.

    A worker's exchange includes its waiting for the others. So the split is that of the worker
    that has waited least. `excess` is how much longer the slowest has worked than a typical other.
    """
    by_part = dict(zip(PARTS, readings.T, strict=True))
    work = by_part["input"] + by_part["compute"]
    slowest = int(work.argmax())
    typical = float(np.median(np.delete(work, slowest))) if len(work) > 1 else work[0]
    return {
        "split": dict(zip(PARTS, readings[by_part["exchange"].argmin()].tolist(), strict=True)),
        "slowest": f"Worker {slowest} on {hosts[slowest]}",
        "excess": float(work[slowest] - typical),
    }
