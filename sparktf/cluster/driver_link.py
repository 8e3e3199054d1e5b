"""A task's line to the driver: it posts events and signs of life, and looks for the flags."""

import json
import time
from typing import Any

from sparktf import _store_access
from sparktf._timing import Times
from sparktf.cluster import protocol
from sparktf.cluster.keys import Key
from sparktf.cluster.posts import Sender
from sparktf.cluster.protocol import Attempt, Event, TaskId
from sparktf.store.failures import FullError
from sparktf.store.location import Location


class AttemptEndedError(Exception):
    """The driver has ended the attempt, or is gone. A post could bring its workspace back."""


class DriverLink:
    def __init__(self, attempt: Attempt, key: Key, task: TaskId) -> None:
        self.unposted: list[Event] = []
        self.post_seconds = Times.post
        self._attempt, self._sender = attempt, Sender(attempt.posts, key, task)
        self._key = key
        self._renewals = 0
        self._full_since: float | None = None
        self._lease: bytes | None = None
        self._post_due = self._lease_read = self._driver_seen = self._looked = time.monotonic()

    def tell(self, event: Event, urgent: bool = False) -> None:
        self.unposted.append(event)
        if urgent:
            self._post_due = time.monotonic()

    def post_if_due(self) -> None:
        if time.monotonic() < self._post_due:
            return
        try:
            self._sender.post(self.unposted)
        except FullError:
            self._full_since = self._full_since or time.monotonic()
            if time.monotonic() - self._full_since > Times.full_store:
                raise
            self._post_due = time.monotonic() + 1
            return
        self.unposted, self._full_since = [], None
        self._post_due = time.monotonic() + self.post_seconds

    def flags_if_due(self, expected_since: float | None = None) -> set[Location]:
        """Returns the attempt's flags if it is time to list them again, and else an empty set.

        The listings are close together while a flag is expected.
        """
        pause = Times.supervisor_poll
        if expected_since is not None:
            pause = protocol.pause_after(expected_since, pause)
        return self.flags() if time.monotonic() - self._looked >= pause else set()

    def flags(self) -> set[Location]:
        self._looked = time.monotonic()
        flags = set(self._attempt.flags.children())
        if self._attempt.running not in flags or not self._driver_lives():
            raise AttemptEndedError
        while (file := self._attempt.tokens(self._renewals + 1)) in flags:
            _store_access.adopt_tokens(self._key.read_secret(file))
            self._renewals += 1
        return flags

    def take_answer(self, flag: Location) -> Any:
        answer = json.loads(self._key.read(flag))
        flag.remove_file()  # or the listing would grow with every epoch
        return answer

    def _driver_lives(self) -> bool:
        if time.monotonic() - self._lease_read > Times.lease_reading:
            lease = self._attempt.workspace.read_lease()
            self._lease_read = time.monotonic()
            if lease not in (None, self._lease):
                self._lease, self._driver_seen = lease, self._lease_read
        # The driver gets the time to renew its lease after an outage of the store.
        allowed = (
            max(self._attempt.resources.timeout, Times.least_driver_silence)
            + 2 * Times.lease_reading
        )
        return self._lease_read - self._driver_seen < allowed
