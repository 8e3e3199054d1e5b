"""Watches one worker process from its Spark task, and reports to the driver."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from sparktf import _store_access
from sparktf._timing import Times
from sparktf.cluster import protocol
from sparktf.cluster.addresses import LOOPBACK
from sparktf.cluster.driver_link import AttemptEndedError, DriverLink
from sparktf.cluster.neighbours import NeighbourWatch, reserve_port
from sparktf.cluster.process import WorkerProcess
from sparktf.cluster.protocol import Attempt, Event, Roster, failure
from sparktf.store.location import Location

_TICK_SECONDS = 0.02
_OUTCOMES = ("done", "paused", "failed")


class Supervisor:
    def __init__(
        self,
        attempt: Attempt,
        roster: Roster,
        rank: int,
        process: WorkerProcess,
        link: DriverLink,
        free_port: Callable[[], None],
    ) -> None:
        self._attempt, self._roster, self._rank = attempt, roster, rank
        self._process, self._link, self._free_port = process, link, free_port
        self._timeout = attempt.resources.timeout
        self._addresses = roster.addresses
        self._closing = ExitStack()
        self._neighbour: NeighbourWatch | None = None
        self._outcome = ""
        self._is_pausing = False
        self._workers_tokens = _store_access.tokens()
        self._awaited: Location | None = None  # the answer to the worker's question
        self._worker_seen = self._asked_at = time.monotonic()
        if rank == 0:
            link.post_seconds = Times.first_rank_post

    def run(self) -> str:
        """Returns "done", "paused" or "failed"."""
        with self._closing:
            self._follow_worker()
            if self._outcome != "failed" and len(self._roster.tasks) > 1:
                with suppress(AttemptEndedError):
                    self._stay_for_peers()
        return self._outcome

    def _follow_worker(self) -> None:
        while True:
            self._take(self._process.read(_TICK_SECONDS))
            self._check_worker()
            self._link.post_if_due()
            if self._outcome:
                return
            flags = self._link.flags_if_due(self._asked_at if self._awaited else None)
            if self._workers_tokens != _store_access.tokens():
                self._workers_tokens = _store_access.tokens()
                self._process.send({"tokens": self._workers_tokens})
            if self._awaited and self._awaited in flags:
                self._process.send({"answer": self._link.take_answer(self._awaited)})
                self._awaited = None
            if self._attempt.pause(self._roster.number) in flags and not self._is_pausing:
                self._is_pausing = True
                self._process.send(protocol.PAUSE)

    def _stay_for_peers(self) -> None:
        ranks = range(len(self._roster.tasks))
        done = [self._attempt.done(self._roster.number, rank) for rank in ranks]
        done[self._rank].write(b"")
        since = time.monotonic()
        while not self._link.flags_if_due(since).issuperset(done):
            self._take(self._process.read(_TICK_SECONDS))
            self._link.post_if_due()

    def _take(self, events: list[Event]) -> None:
        for event in events:
            self._worker_seen = time.monotonic()
            if event["kind"] == "joining":
                self._hand_over_addresses()
            elif event["kind"] == "connected":
                self._watch_neighbour()
            elif event["kind"] in _OUTCOMES:
                self._end_with(event)
            elif "question" in event:
                self._awaited = self._attempt.answer(self._roster.number, event["question"])
                self._asked_at = time.monotonic()
                self._link.tell(event, urgent=True)
            elif event["kind"] != "beat":
                # That the job has advanced must not be lost with this task.
                self._link.tell(event, urgent=event["kind"] == "advanced")

    def _end_with(self, event: Event) -> None:
        if not self._outcome:
            self._outcome = event["kind"]
            self._link.tell(event, urgent=True)

    def _check_worker(self) -> None:
        if self._process.ending() is not None:
            self._take(self._process.read(0))
            self._end_with(failure("lost", str(self._process.ending())))
        elif time.monotonic() - self._worker_seen > self._timeout:
            silence = f"gave no sign of life for timeout={self._timeout:g} s."
            self._end_with(failure("lost", silence))
        elif self._neighbour and self._neighbour.failure:
            self._end_with(self._neighbour.failure)

    def _watch_neighbour(self) -> None:
        rank = (self._rank + 1) % len(self._addresses)
        seconds = self._attempt.heartbeat_seconds
        self._neighbour = NeighbourWatch(rank, self._addresses[rank], self._timeout, seconds)
        self._closing.callback(self._neighbour.close)

    def _hand_over_addresses(self) -> None:
        self._free_port()
        if not self._addresses:  # a lone worker, whose user's code has a strategy
            with reserve_port(LOOPBACK) as free:
                self._addresses = [f"{LOOPBACK}:{free.getsockname()[1]}"]
        self._process.send(self._addresses)
