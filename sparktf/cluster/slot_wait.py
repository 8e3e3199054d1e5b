"""A launch's wait for enough task slots: how long it lasts, and when it gives way to another.

Tasks without a barrier take slots one by one, so two launches may each hold what the other lacks.
Within one process the younger gives way. Of other processes nothing is known, so a launch that is
stuck gives way after a random time, which a rival that is stuck too will seldom share.
"""

import logging
import random
import threading

from sparktf.cluster.protocol import Resources

_LOG = logging.getLogger("sparktf")
_QUIET_SECONDS = 15
_ELDER_SECONDS = 2  # tasks that start at one moment are not heard of at one moment
_PATIENCE = (0.2, 0.4)  # as a part of `timeout`
_ABSENCE = (0.02, 0.12)  # likewise, once Spark has released the slots


class Queue:
    """The launches of one process, oldest first."""

    def __init__(self) -> None:
        self._waits: list[SlotWait] = []
        self._lock = threading.Lock()

    def join(self, wait: "SlotWait") -> None:
        with self._lock:
            self._waits.append(wait)

    def leave(self, wait: "SlotWait") -> None:
        with self._lock:
            self._waits.remove(wait)

    def has_other_at_work(self, wait: "SlotWait") -> bool:
        with self._lock:
            return any(each.is_over for each in self._waits if each is not wait)

    def has_elder_in_need(self, wait: "SlotWait") -> bool:
        with self._lock:
            elders = self._waits[: self._waits.index(wait)]
            return any(each.held and not each.is_over for each in elders)


class SlotWait:
    def __init__(
        self,
        queue: Queue,
        resources: Resources,
        release_seconds: float,
        chance: random.Random | None = None,
    ) -> None:
        """`release_seconds` is how long Spark keeps an idle executor from other applications."""
        self.held = 0
        self.is_over = False
        self._queue, self._resources, self._release_seconds = queue, resources, release_seconds
        self._chance = chance or random.Random()  # the global generator belongs to the user's seed
        self._waited = self._checked = self._changed = self._back_at = self._patience = 0.0
        self._is_announced = False

    def begin(self, now: float) -> None:
        """Starts the wait for a new Spark job's tasks.

        After giving way, the time that was waited still counts.
        """
        if self.is_over:
            self._waited, self._is_announced = 0, False
        self.held, self.is_over = 0, False
        self._checked = self._changed = now
        self._patience = self._chance.uniform(*_PATIENCE) * self._resources.timeout

    def excuse(self, seconds: float) -> None:
        self._checked += seconds
        self._changed += seconds

    def note(self, held: int, now: float) -> None:
        if held != self.held:
            self.held, self._changed = held, now
        self._waited += now - self._checked
        self._checked = now
        # Waiting behind another launch of this process, as a tuner's fits do, is no fault.
        if self._queue.has_other_at_work(self):
            self._waited = 0
        if self._waited > _QUIET_SECONDS and self._is_short and not self._is_announced:
            self._is_announced = True
            message = "Waiting up to %g s for Spark to start %d tasks. It has started %d."
            _LOG.warning(message, self._resources.timeout, self._resources.least_workers, held)

    @property
    def has_expired(self) -> bool:
        return self._is_short and self._waited > self._resources.timeout

    def gives_way(self, now: float) -> bool:
        """Decides whether this launch should free its slots for another.

        If so, the caller ends its Spark job, and starts the next when it `may_return`.
        """
        if not (self.held and self._is_short):
            return False
        stuck = now - self._changed
        if stuck > _ELDER_SECONDS and self._queue.has_elder_in_need(self):
            self._back_at = now
        elif stuck > self._patience and not self._queue.has_other_at_work(self):
            absence = (
                self._release_seconds + self._chance.uniform(*_ABSENCE) * self._resources.timeout
            )
            self._back_at = now + absence
            _LOG.warning(
                "Only %d of %d workers have started. In case another job is waiting for their "
                "slots, they make way for %.0f s.",
                *(self.held, self._resources.least_workers, absence),
            )
        else:
            return False
        self.held = 0
        return True

    def may_return(self, now: float) -> bool:
        return now >= self._back_at and not self._queue.has_elder_in_need(self)

    @property
    def _is_short(self) -> bool:
        return self.held < self._resources.least_workers
