"""Says where a worker is that lives but does no step. It may only be slow, so it is left to run."""

import logging
import sys
import threading
import time
import traceback
from fnmatch import fnmatch
from pathlib import Path

from sparktf.cluster.worker import Worker

_PACKAGE = Path(__file__).parents[1]
# A worker that is here waits for the others, or computes.
_SHARED_WORK = ("exchange/*", "backends/*/collectives/*", "backends/*/step/*", "backends/*/split/*")


class StallWatch:
    def __init__(self, worker: Worker, timeout: float) -> None:
        self._worker, self._timeout = worker, timeout
        self._thread = threading.get_ident()
        self._moved = time.monotonic()
        self._ended = threading.Event()

    def __enter__(self) -> None:
        self.note_step()
        threading.Thread(target=self._watch, daemon=True, name="sparktf-stalls").start()

    def __exit__(self, *error: object) -> None:
        self._ended.set()

    def note_step(self) -> None:
        self._moved = time.monotonic()

    def _watch(self) -> None:
        reported = None
        while not self._ended.wait(min(self._timeout / 10, 1)):
            if time.monotonic() - self._moved > self._timeout and reported != self._moved:
                reported = self._moved
                self._report()

    def _report(self) -> None:
        stack = traceback.extract_stack(sys._current_frames()[self._thread])
        own = [
            at for at, frame in enumerate(stack) if Path(frame.filename).is_relative_to(_PACKAGE)
        ]
        text = f"No step has been done for timeout={self._timeout:g} s."
        place = Path(stack[own[-1]].filename).relative_to(_PACKAGE).as_posix()
        if not any(fnmatch(place, pattern) for pattern in _SHARED_WORK):
            text += " This rank is at:\n" + "".join(traceback.format_list(stack[own[-1] :]))
        elif self._worker.rank == 0:
            text += " This rank is in a step, or waits for another."
        else:
            return
        self._worker.emit("log", level=logging.WARNING, text=text.rstrip())
