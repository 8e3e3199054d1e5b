"""The Spark task: starts one worker process, watches it, and reports to the driver.

It returns normally whatever happens to the worker. The driver learns the cause from events, and
Spark has no failed task to print a JVM trace for.
"""

import json
import os
import pickle
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from pyspark import BarrierTaskContext, TaskContext

from sparktf.cluster import protocol
from sparktf.cluster.environment import scratch_directory, task_devices, worker_environment
from sparktf.cluster.keys import Key
from sparktf.cluster.neighbours import NeighbourWatch, own_host, reserve_port
from sparktf.cluster.posts import Sender
from sparktf.cluster.process import WorkerProcess
from sparktf.cluster.protocol import LOOPBACK, Attempt, Event, Farewell, failure
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.errors import SparkTFError
from sparktf.store.failures import FullError
from sparktf.store.location import Location
from sparktf.store.workspace import machine_identity

_TICK_SECONDS = 0.02
_LEASE_SECONDS = 15
_LEAST_DRIVER_SILENCE = 60
# A checkpoint that does not fit fills the store for a moment.
_FULL_SECONDS = 10


def supervise(
    attempt: Attempt, key: Key, warm: WarmPlan | None, batches: Iterator[object]
) -> Farewell:
    for _ in batches:  # Spark reuses a Python worker only if it read all of its input
        pass
    context = TaskContext.get()
    assert context is not None
    attempt.workspace.check_visible()
    rank = context.partitionId()
    sender = Sender(attempt.posts, key, rank, context.attemptNumber())
    if context.attemptNumber() > 0:
        # Spark reruns a lone task by itself. Whether to relaunch is the driver's decision.
        sender.post([failure("lost", "was lost with its Spark task or executor.")])
        return Farewell([])
    gpu = None
    if attempt.resources.use_gpu:
        assigned = context.resources().get("gpu")
        addresses = assigned.addresses if assigned else []
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        local_rank = rank if attempt.driver_path else None
        gpu = task_devices(addresses, visible, attempt.resources.gpus_per_worker, local_rank)
    environment = worker_environment(
        os.environ,
        attempt.driver_path,
        attempt.resources.threads or context.cpus(),
        gpu,
    )
    with scratch_directory() as scratch:
        Path(scratch, "attempt").write_bytes(pickle.dumps(attempt))
        warm_process = warm.process() if warm else None
        process = WorkerProcess(Path(scratch), rank, environment, key, warm_process)
        with closing(process):
            unposted = _Supervisor(attempt, key, rank, process, sender, gpu).run()
        carried = Path(scratch, protocol.CARRIED_FILE)
        return Farewell(unposted, carried.read_bytes() if carried.exists() else None)


class _Supervisor:
    def __init__(
        self,
        attempt: Attempt,
        key: Key,
        rank: int,
        process: WorkerProcess,
        sender: Sender,
        gpu: str | None,
    ) -> None:
        self._attempt, self._rank, self._process, self._sender = attempt, rank, process, sender
        self._key, self._timeout = key, attempt.resources.timeout
        self._closing = ExitStack()
        self._is_alone = attempt.resources.num_workers == 1
        place = {} if self._is_alone else self._take_place(gpu)
        self._outgoing: list[Event] = [{"kind": "started", "host": socket.gethostname(), **place}]
        self._addresses: list[str] = []
        self._neighbour: NeighbourWatch | None = None
        self._outcome: str | None = None  # "done" or "failed"
        self._waiting_since: float | None = None  # while the worker waits for the others
        self._full_since: float | None = None
        self._is_heard = True  # a post that nobody reads could bring a removed workspace back
        self._lease: bytes | None = None
        now = time.monotonic()
        self._post_due = self._looked = self._lease_read = now
        self._worker_seen = self._driver_seen = now

    def run(self) -> list[Event]:
        """Returns the events that it could not post."""
        with self._closing:
            try:
                self._follow_worker()
                if self._is_heard:
                    self._post()
                if self._outcome == "done":
                    self._stay_for_peers()
            except SparkTFError as error:
                self._fail(failure("error", f"stopped: {error}"))
        return self._outgoing

    def _take_place(self, gpu: str | None) -> dict[str, str]:
        """Reserves the port on which the other workers will find this one."""
        executor = BarrierTaskContext.get().getTaskInfos()[self._rank].address
        host = LOOPBACK if self._attempt.driver_path else own_host(executor, os.environ)
        self._reservation = self._closing.enter_context(reserve_port(host))
        place = {"address": f"{host}:{self._reservation.getsockname()[1]}"}
        place["machine"] = machine_identity()
        if host != LOOPBACK:
            place["host"] = host
        if gpu is not None:  # a number means the same GPU only within one executor
            place["gpu"] = f"{gpu} of the executor {executor}" if gpu.isdigit() else gpu
        return place

    def _follow_worker(self) -> None:
        while True:
            self._take(self._process.read(_TICK_SECONDS))
            self._check_worker()
            if self._outcome:
                return
            if time.monotonic() >= self._post_due:
                self._post()
            if self._is_time_to_look():
                flags = self._attempt.flags.children()
                if not self._is_wanted(flags):
                    self._is_heard = False
                    self._fail(failure("lost", "was stopped, or found no sign of the driver."))
                elif self._waiting_since and self._attempt.addresses in flags:
                    self._hand_over_addresses()

    def _stay_for_peers(self) -> None:
        if self._is_alone:
            return
        self._attempt.done(self._rank).write(b"")
        everyone = set(map(self._attempt.done, range(self._attempt.resources.num_workers)))
        self._waiting_since, self._looked = time.monotonic(), 0
        while True:
            self._take(self._process.read(_TICK_SECONDS))
            if time.monotonic() >= self._post_due:
                self._post()
            if self._is_time_to_look():
                flags = self._attempt.flags.children()
                if everyone <= set(flags) or not self._is_wanted(flags):
                    return

    def _take(self, events: list[Event]) -> None:
        for event in events:
            self._worker_seen = time.monotonic()
            if event["kind"] == "joining" and self._is_alone:  # only a user's own strategy does
                with reserve_port(LOOPBACK) as free:
                    self._addresses = [f"{LOOPBACK}:{free.getsockname()[1]}"]
                self._process.send(self._addresses)
            elif event["kind"] == "joining":
                self._waiting_since, self._looked = time.monotonic(), 0
            elif event["kind"] == "connected":
                self._watch_neighbour()
            elif event["kind"] != "beat":
                if event["kind"] in ("done", "failed"):
                    self._outcome = self._outcome or event["kind"]
                self._outgoing.append(event)

    def _fail(self, event: Event) -> None:
        if not self._outcome:
            self._take([event])

    def _check_worker(self) -> None:
        if self._process.ending() is not None:
            self._take(self._process.read(0))
            self._fail(failure("lost", str(self._process.ending())))
        elif time.monotonic() - self._worker_seen > self._timeout:
            self._fail(failure("lost", f"gave no sign of life for timeout={self._timeout:g} s."))
        elif self._neighbour and self._neighbour.failure:
            self._fail(self._neighbour.failure)

    def _watch_neighbour(self) -> None:
        rank = (self._rank + 1) % len(self._addresses)
        seconds = self._attempt.heartbeat_seconds
        self._neighbour = NeighbourWatch(rank, self._addresses[rank], self._timeout, seconds)
        self._closing.callback(self._neighbour.close)

    def _is_time_to_look(self) -> bool:
        pause = protocol.SUPERVISOR_POLL
        if self._waiting_since:
            pause = protocol.pause_after(self._waiting_since, pause)
        if time.monotonic() - self._looked < pause:
            return False
        self._looked = time.monotonic()
        return True

    def _is_wanted(self, flags: list[Location]) -> bool:
        if time.monotonic() - self._lease_read > _LEASE_SECONDS:
            lease = self._attempt.workspace.read_lease()
            self._lease_read = time.monotonic()
            if lease not in (None, self._lease):
                self._lease, self._driver_seen = lease, self._lease_read
        # The driver gets the time to renew its lease after an outage of the store.
        allowed = max(self._timeout, _LEAST_DRIVER_SILENCE) + 2 * _LEASE_SECONDS
        return self._attempt.running in flags and self._lease_read - self._driver_seen < allowed

    def _post(self) -> None:
        try:
            self._sender.post(self._outgoing)
        except FullError:
            self._full_since = self._full_since or time.monotonic()
            if time.monotonic() - self._full_since > _FULL_SECONDS:
                raise
            self._post_due = time.monotonic() + 1
            return
        pause = protocol.POST if self._rank else protocol.FIRST_RANK_POST
        self._outgoing, self._post_due, self._full_since = [], time.monotonic() + pause, None

    def _hand_over_addresses(self) -> None:
        self._addresses = json.loads(self._key.read(self._attempt.addresses))
        self._reservation.close()
        self._process.send(self._addresses)
        self._waiting_since = None
