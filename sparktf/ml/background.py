"""Makes calls to a tracking server in a thread, so that a dead server costs a fit nothing."""

import logging
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_LOG = logging.getLogger("sparktf")
_PATIENCE_SECONDS = 5


class Background:
    """A thread that makes the submitted calls in order.

    The fit does not wait for it, since MLflow's client tries a dead server for minutes at each.
    """

    def __init__(self) -> None:
        self.has_failed = False
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._progress: SimpleQueue[bool] = SimpleQueue()  # True once all are made
        self._is_abandoned = False
        threading.Thread(target=self._work, daemon=True, name="sparktf-mlflow").start()

    def submit(self, call: Callable[[], object]) -> None:
        self._calls.put(call)

    def finish(self) -> None:
        """Waits for the remaining calls for as long as each takes only seconds."""
        self._calls.put(None)
        try:
            while not self._progress.get(timeout=_PATIENCE_SECONDS):
                pass
        except Empty:
            self._is_abandoned = True
            self._fail(f"its server has not answered for {_PATIENCE_SECONDS} s")

    def _work(self) -> None:
        while (call := self._calls.get()) and not self._is_abandoned:
            try:
                call()
            except Exception as error:
                self._fail(str(error))
            self._progress.put(False)
        self._progress.put(True)

    def _fail(self, reason: str) -> None:
        if not self.has_failed:
            _LOG.warning("Could not log to MLflow: %s", reason)
        self.has_failed = True
