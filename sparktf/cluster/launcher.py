"""The driver's side of a launch: starts the workers, follows them, and relaunches lost ones."""

import json
import logging
import pickle
import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparktf import _pickling
from sparktf._spark import compat
from sparktf._spark.tasks import SparkAction
from sparktf.cluster import preflight, protocol
from sparktf.cluster.keys import Key
from sparktf.cluster.posts import Receiver
from sparktf.cluster.protocol import Attempt, Event, Farewell, Resources
from sparktf.cluster.supervisor import supervise
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.cluster.worker import Worker
from sparktf.errors import SparkTFError
from sparktf.store.failures import StoreError
from sparktf.store.workspace import Workspace

_LOG = logging.getLogger("sparktf")
_PORT_RETRIES = 3
# How long a worker that only lost a peer waits for that peer's own report.
_FIRST_CAUSE_SECONDS = 10
# Beyond `timeout`: for the next post, and for a supervisor to report its frozen worker first.
_SILENCE_MARGIN = protocol.POST + 3 * protocol.DRIVER_POLL
_CANCELLED = re.compile(r"cancell?ed|OPERATION_CANCELED|SparkContext (was|has been) shut", re.I)
_NO_BARRIERS = re.compile(r"(?=.*barrier).*(not (support|allow|available)|unsupported)", re.I)

# Attempts of this process that hold slots. Waiting behind one, as a tuner's fits do, is no fault.
_holding_slots: set[str] = set()


@dataclass(frozen=True)
class _Failure:
    cause: str
    message: str


def launch(
    spark: SparkSession,
    workspace: Workspace,
    job: Callable[[Worker], Any],
    resources: Resources,
    on_event: Callable[[Event], None],
    description: str,
    warm: WarmPlan | None = None,
    key: Key | None = None,
) -> list[Any]:
    """Calls `job` in one new process for each worker and returns the results by rank.

    `on_event` gets the workers' output and the job's own events, in the calling thread. A caller
    that has more to check than results gives its own `key`.
    """
    job_file = workspace.directory / f"job-{uuid.uuid4().hex}"
    key = key or Key.new(resources.tls)
    key.write(job_file, _pickling.dumps(job, "the job"))
    driver_path = compat.driver_path(spark)
    retries = {"lost": resources.max_retries, "port": _PORT_RETRIES, "error": 0}
    if resources.retry_errors:
        retries["error"] = resources.max_retries
    while True:
        preflight.wait_for_slots(spark, resources)
        attempt = Attempt(workspace, uuid.uuid4().hex, job_file, resources, driver_path)
        watcher = _Watcher(spark, attempt, key, warm, on_event, description)
        failure = watcher.run()
        if failure is None:
            return [pickle.loads(watcher.result(rank)) for rank in range(resources.num_workers)]
        cause = "lost" if failure.cause == "peer" else failure.cause
        if not retries[cause]:
            retried = cause == "lost" and resources.max_retries
            spent = f"\n\nGave up after max_retries={resources.max_retries}."
            raise SparkTFError(failure.message + (spent if retried else ""))
        retries[cause] -= 1
        _LOG.warning("%s\nRelaunching the workers.", failure.message)


class _Watcher:
    """Follows one attempt to its end."""

    def __init__(
        self,
        spark: SparkSession,
        attempt: Attempt,
        key: Key,
        warm: WarmPlan | None,
        on_event: Callable[[Event], None],
        description: str,
    ) -> None:
        self._attempt, self._key = attempt, key
        self._on_event = on_event
        self._size = attempt.resources.num_workers
        self._timeout = attempt.resources.timeout
        self._started: dict[int, Event] = {}
        self._seen: dict[int, float] = {}
        self._done: set[int] = set()
        self._failures: list[_Failure] = []
        self._farewells: list[Farewell] = []
        self._receiver = Receiver(attempt.posts, key)
        self._launched = self._waiting_since = self._failed_at = time.monotonic()
        self._announced_wait = False
        attempt.create()
        # One worker needs no barrier, and so also runs under dynamic allocation.
        self._job = SparkAction(
            spark.range(0, self._size, 1, self._size),
            partial(supervise, attempt, key, warm),
            description,
            barrier=self._size > 1,
        )

    def run(self) -> _Failure | None:
        try:
            while True:
                job_ended = self._job.wait(self._pause())
                self._read_events(job_ended)
                if len(self._done) == self._size:
                    return None
                failure = self._reported_failure(job_ended) or self._silent_failure(job_ended)
                if failure:
                    return failure
        finally:
            self._stop()

    def result(self, rank: int) -> bytes:
        carried = self._farewells[rank].result if self._farewells else None
        return carried or self._key.read(self._attempt.result(rank))

    def _pause(self) -> float:
        """Only workers that are starting wait for the driver."""
        if len(self._started) == self._size:
            return protocol.DRIVER_POLL
        return protocol.pause_after(self._launched, protocol.DRIVER_POLL / 2)

    def _stop(self) -> None:
        try:
            if not self._job.results_so_far():  # Spark ends a failed job before its other tasks
                with suppress(StoreError):
                    self._attempt.running.briefly().remove_file()
                    if self._started:
                        self._job.wait(protocol.SUPERVISOR_POLL + 1)
            self._farewells = self._job.results_so_far()
        finally:
            self._job.cancel()
            _holding_slots.discard(self._attempt.name)

    def _read_events(self, job_ended: bool) -> None:
        began = time.monotonic()
        posts = self._receiver.collect()
        if job_ended:
            posts += [(rank, each.events) for rank, each in enumerate(self._job.results_so_far())]
        # Nobody can be heard while the store is away.
        deaf = time.monotonic() - began
        self._waiting_since += deaf
        self._seen = {rank: seen + deaf for rank, seen in self._seen.items()}
        for rank, events in posts:
            for event in events:
                self._handle(rank, event)
        self._seen.update((rank, time.monotonic()) for rank, _ in posts)

    def _handle(self, rank: int, event: Event) -> None:
        if event["kind"] == "started":
            self._launched = time.monotonic()  # the others start at the same moment
            _holding_slots.add(self._attempt.name)
            self._started[rank] = event
            if len(self._started) == self._size:
                self._introduce([self._started[each] for each in range(self._size)])
        elif event["kind"] == "process":
            how = f"cold, because {event['why_cold']}" if event["why_cold"] else "warm"
            _LOG.info("%s started %s.", self._who(rank), how)
        elif event["kind"] == "done":
            self._done.add(rank)
        elif event["kind"] == "failed":
            if not self._failures:
                self._failed_at = time.monotonic()
            self._failures.append(_Failure(event["cause"], f"{self._who(rank)} {event['text']}"))
        else:
            self._on_event({**event, "rank": rank})

    def _introduce(self, workers: list[Event]) -> None:
        if self._size == 1:
            return
        if self._attempt.resources.use_gpu and not self._attempt.resources.tls:
            self._on_event({"kind": "gpus", "by_rank": [each["gpu"] for each in workers]})
        addresses = [each["address"] for each in workers]
        if len({each["machine"] for each in workers}) == 1:
            ports = [protocol.host_and_port(each)[1] for each in addresses]
            addresses = [f"{protocol.LOOPBACK}:{port}" for port in ports]
        self._key.write(self._attempt.addresses, json.dumps(addresses).encode())

    def _reported_failure(self, job_ended: bool) -> _Failure | None:
        for cause in ("error", "port", "lost"):
            for failure in self._failures:
                if failure.cause == cause:
                    return failure
        waited = time.monotonic() - self._failed_at > _FIRST_CAUSE_SECONDS
        return self._failures[0] if self._failures and waited and not job_ended else None

    def _silent_failure(self, job_ended: bool) -> _Failure | None:
        """A failure that no supervisor is left to report."""
        if job_ended:
            return self._spark_failure()
        now = time.monotonic()
        for rank, seen in self._seen.items():
            if rank not in self._done and now - seen > self._timeout + _SILENCE_MARGIN:
                self._check_store_has_room()
                silence = f"gave no sign of life for timeout={self._timeout:g} s."
                return _Failure("lost", f"{self._who(rank)} {silence}")
        if len(self._started) < self._size:
            self._check_wait_for_start(now)
        return None

    def _check_wait_for_start(self, now: float) -> None:
        if _holding_slots - {self._attempt.name}:
            self._waiting_since = now
        waited = now - self._waiting_since
        if waited > self._timeout:
            self._check_store_has_room()
            raise SparkTFError(
                f"{len(self._started)} of {self._size} workers had started after "
                f"timeout={self._timeout:g} s. They need {self._size} free task slots at once: "
                "wait for other jobs to end, lower num_workers or raise timeout."
            )
        if waited > 15 and not self._announced_wait:
            self._announced_wait = True
            message = (
                "Waiting up to %g s for Spark to start %d tasks. They need as many free slots."
            )
            _LOG.warning(message, self._timeout, self._size)

    def _check_store_has_room(self) -> None:
        """Workers that cannot post look like workers that are not there."""
        (self._attempt.directory / "room").write(b"?")

    def _spark_failure(self) -> _Failure:
        try:
            self._job.result()
            if self._failures:
                return self._failures[0]
            reason = "its task ended early"
        except SparkTFError:
            raise
        except Exception as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            reason = " ".join(line for line in lines[:6] if not line.startswith(("at ", "An err")))
            if _CANCELLED.search(reason):
                raise SparkTFError(f"The Spark job was cancelled: {reason}") from None
            if self._size > 1 and not self._started and _NO_BARRIERS.search(reason):
                raise SparkTFError(
                    "Several workers start as a barrier stage, which this cluster refuses. Use "
                    f"num_workers=1, or a cluster of fixed size for one user. {reason}"
                ) from None
        # Spark names the task that failed as ResultTask(stage, partition).
        task = re.search(r"ResultTask\(\d+, (\d+)\)", reason)
        who = self._who(int(task[1]) if task else 0) if task or self._size == 1 else "A worker"
        return _Failure("lost", f"{who} was lost with its Spark task or executor: {reason}")

    def _who(self, rank: int) -> str:
        started = self._started.get(rank)
        return f"Rank {rank} on {started['host']}" if started else f"Rank {rank}"
