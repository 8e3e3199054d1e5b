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
from contextlib import closing, suppress
from pathlib import Path

from pyspark import BarrierTaskContext, TaskContext

from sparktf.cluster.environment import scratch_directory, task_devices, worker_environment
from sparktf.cluster.process import WorkerProcess
from sparktf.cluster.protocol import Attempt, Event, failure, host_and_port
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.store.location import StoreError

# How often the store is consulted: quickly while someone waits on it, seldom during the work.
_QUICK_SECONDS = 0.05
_STEADY_SECONDS = 0.5
_LEAST_DRIVER_SILENCE = 60


def supervise(attempt: Attempt, warm: WarmPlan | None, batches: Iterator[object]) -> None:
    for _ in batches:  # Spark reuses a Python worker only if it read all of its input
        pass
    context = TaskContext.get()
    assert context is not None
    attempt.workspace.check_visible()
    rank = context.partitionId()
    if context.attemptNumber() > 0:
        # Spark reruns a lone task by itself. Whether to relaunch is the driver's decision.
        attempt.post(rank, 10**11, [failure("lost", "was lost with its Spark task or executor.")])
        return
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
        process = WorkerProcess(Path(scratch), rank, environment, warm.process() if warm else None)
        with closing(process):
            _Supervisor(attempt, rank, _own_host(attempt, rank), process).run()


def _own_host(attempt: Attempt, rank: int) -> str:
    """The name under which Spark's other executors reach this one."""
    if attempt.resources.num_workers == 1 or attempt.driver_path:
        return "127.0.0.1"
    address = BarrierTaskContext.get().getTaskInfos()[rank].address
    host, _, port = address.rpartition(":")
    return host if host and port.isdigit() else address


class _Supervisor:
    def __init__(self, attempt: Attempt, rank: int, host: str, process: WorkerProcess) -> None:
        self._attempt = attempt
        self._rank = rank
        self._process = process
        self._timeout = attempt.resources.timeout
        # Bound but not listening: nobody else gets the port while TensorFlow is imported.
        self._reservation = socket.socket()
        self._reservation.bind(("", 0))
        address = f"{host}:{self._reservation.getsockname()[1]}"
        name = socket.gethostname() if host == "127.0.0.1" else host
        self._outgoing: list[Event] = [{"kind": "started", "address": address, "host": name}]
        self._sequence = 0
        self._addresses: list[str] = []
        self._joining = self._connected = self._ended = False
        self._lease: bytes | None = None
        now = time.monotonic()
        self._posted = self._checked = self._worker_seen = self._peer_seen = self._driver_seen = now

    def run(self) -> None:
        with self._reservation:
            due = 0.0
            while True:
                self._take(self._process.read(_QUICK_SECONDS))
                now = time.monotonic()
                self._check_worker(now)
                if not (self._joining or self._ended) and now < due:
                    continue
                due = now + _STEADY_SECONDS
                if now - self._checked > self._attempt.heartbeat_seconds:
                    self._checked = now
                    self._check_peer(now)
                    if self._driver_is_gone(now):
                        return
                # A store that stays away is noticed through the lease, which it hides too.
                with suppress(StoreError):
                    if self._attempt.stop.exists() or not self._attempt.directory.exists():
                        return
                    self._post(now)
                    self._hand_over_addresses()

    def _take(self, events: list[Event]) -> None:
        for event in events:
            self._worker_seen = time.monotonic()
            if event["kind"] == "joining":
                self._joining = True
            elif event["kind"] == "connected":
                self._connected = True
                self._peer_seen = time.monotonic()
            elif event["kind"] != "beat":
                self._ended = self._ended or event["kind"] in ("done", "failed")
                self._outgoing.append(event)

    def _report_lost(self, text: str) -> None:
        if not self._ended:
            self._take([failure("lost", text)])

    def _check_worker(self, now: float) -> None:
        if self._process.ending() is not None:
            self._take(self._process.read(0))
            self._report_lost(str(self._process.ending()))
        elif now - self._worker_seen > self._timeout:
            self._report_lost(f"gave no sign of life for timeout={self._timeout:g} s.")

    def _check_peer(self, now: float) -> None:
        """Collectives wait for ever on a cut link, so each rank tries its neighbour's port."""
        if not self._connected or self._ended:
            return
        peer = (self._rank + 1) % len(self._addresses)
        address = host_and_port(self._addresses[peer])
        try:
            socket.create_connection(address, self._attempt.heartbeat_seconds).close()
            self._peer_seen = now
        except OSError as error:
            if now - self._peer_seen > self._timeout:
                self._report_lost(
                    f"could not reach rank {peer} at {self._addresses[peer]} for "
                    f"timeout={self._timeout:g} s ({error}). Workers must be able to connect to "
                    "each other on any port."
                )

    def _driver_is_gone(self, now: float) -> bool:
        lease = self._attempt.workspace.read_lease()
        if lease not in (None, self._lease):
            self._lease, self._driver_seen = lease, now
        return now - self._driver_seen > max(self._timeout, _LEAST_DRIVER_SILENCE)

    def _post(self, now: float) -> None:
        if self._outgoing or now - self._posted > self._attempt.heartbeat_seconds:
            self._attempt.post(self._rank, self._sequence, self._outgoing)
            self._outgoing, self._posted = [], now
            self._sequence += 1

    def _hand_over_addresses(self) -> None:
        if self._joining and self._attempt.addresses.exists():
            self._addresses = json.loads(self._attempt.addresses.read())
            self._reservation.close()
            self._process.send(self._addresses)
            self._joining = False
