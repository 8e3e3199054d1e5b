"""When a checkpoint is worth its cost, and its upload beside the steps."""

import logging
import threading
import time
from collections.abc import Callable

from sparktf.store.failures import StoreError
from sparktf.store.location import Location
from sparktf.training import checkpoints
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.frozen import FrozenWeights
from sparktf.training.plans import CheckpointPlan

_LOG = logging.getLogger("sparktf")
_SHARE_OF_TIME = 0.02
_LEAST_SECONDS = 2.0  # each costs the store a few calls
# Every epoch's end gets one until all together have cost this much.
_FREE_SECONDS = 1.0
_GUESSED_BYTES_PER_SECOND = 500e6


class CheckpointWriter:
    """Decides on rank 0 when a checkpoint is worth its cost, and uploads it in a thread.

    The cost is the time that steps wait, and the processor time of the upload.
    """

    def __init__(
        self, plan: CheckpointPlan, size: int, frozen: FrozenWeights, on_first: Callable[[], None]
    ) -> None:
        """`size` is about that of a checkpoint, in bytes."""
        self.is_failing = self.has_given_up = False
        self._plan, self._frozen, self._on_first = plan, frozen, on_first
        self._cost, self._spent = size / _GUESSED_BYTES_PER_SECOND, 0.0
        self._taken = time.monotonic()
        self._upload: threading.Thread | None = None
        self._error: Exception | None = None
        self._has_written = False

    def give_up(self, reason: str) -> None:
        _LOG.warning("%s", reason)
        self.is_failing = self.has_given_up = True

    def is_due(self) -> bool:
        seconds = min(max(self._cost / _SHARE_OF_TIME, _LEAST_SECONDS), self._plan.seconds)
        is_time = time.monotonic() - self._taken >= seconds
        return is_time and not self.has_given_up and self.wait(0)

    def is_free(self) -> bool:
        began, left = time.monotonic(), _FREE_SECONDS - self._spent
        is_free = left > 0 and self.wait(left)
        self._spent += time.monotonic() - began
        return is_free

    def start(self, checkpoint: Checkpoint, began: float, patient: bool) -> None:
        """Starts to upload a checkpoint in a thread.

        `began` is when the steps stopped for it. A `patient` upload outlasts an outage.
        """
        self._taken = time.monotonic()
        directory = self._plan.directory if patient else self._plan.directory.briefly()
        arguments = directory, checkpoint, self._taken - began
        self._upload = threading.Thread(
            target=self._write, args=arguments, daemon=True, name="sparktf-checkpoint"
        )
        self._upload.start()

    def wait(self, seconds: float | None = None) -> bool:
        """Waits at most `seconds` for the upload, and returns whether none is under way now."""
        if self._upload is not None:
            self._upload.join(seconds)
        if self._error is not None:
            raise self._error
        return self._upload is None or not self._upload.is_alive()

    def _write(self, directory: Location, checkpoint: Checkpoint, waited: float) -> None:
        try:
            if not self._frozen.store(directory, checkpoint.state.get("frozen", {})):
                return  # the next checkpoint holds the weight that has changed
            checkpoints.write(directory, checkpoint)
        except StoreError as error:
            if not self.is_failing:
                _LOG.warning("A checkpoint could not be written. The last one stays. %s", error)
            self.is_failing = True
        except Exception as error:
            self._error = error
        else:
            if not self._has_written:
                self._on_first()
            self.is_failing, self._has_written = False, True
        self._cost = waited + time.thread_time()
        self._spent += self._cost
