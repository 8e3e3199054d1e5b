"""The Spark task: holds a slot, and runs a worker process for each roster that gives it a rank.

It returns normally whatever happens to the worker. The driver learns the cause from events, and
Spark has no failed task to print a JVM trace for.
"""

import os
import pickle
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from pyspark import BarrierTaskContext, TaskContext

from sparktf._timing import Times
from sparktf.cluster import protocol
from sparktf.cluster.addresses import LOOPBACK
from sparktf.cluster.driver_link import AttemptEndedError, DriverLink
from sparktf.cluster.environment import scratch_directory, task_devices, worker_environment
from sparktf.cluster.executors import executor_option
from sparktf.cluster.keys import Key
from sparktf.cluster.neighbours import own_host, reserve_port
from sparktf.cluster.process import WorkerProcess
from sparktf.cluster.protocol import Attempt, Event, Roster, TaskId, TaskReport, failure
from sparktf.cluster.supervisor import Supervisor
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.errors import SparkTFError
from sparktf.store.workspace import machine_identity

_TICK_SECONDS = 0.02


def run_task(
    attempt: Attempt, key: Key, warm: WarmPlan | None, batches: Iterator[object]
) -> TaskReport:
    for _ in batches:  # Spark reuses a Python worker only if it read all of its input
        pass
    context = TaskContext.get()
    assert context is not None
    attempt.workspace.check_visible()
    return _Task(attempt, key, warm, context).run()


def warm_up(warm: WarmPlan, batches: Iterator[object]) -> None:
    """Runs in an idle slot, to leave a warm process and a Python worker with this module."""
    for _ in batches:
        pass
    warm.start()


class _Task:
    def __init__(
        self, attempt: Attempt, key: Key, warm: WarmPlan | None, context: TaskContext
    ) -> None:
        self._attempt, self._key, self._warm, self._context = attempt, key, warm, context
        self._id = TaskId(context.partitionId(), context.attemptNumber())
        self._link = DriverLink(attempt, key, self._id)
        self._gpu = self._assigned_gpu() if attempt.resources.use_gpu else None
        self._last_roster = 0
        self._carried_result: bytes | None = None

    def run(self) -> TaskReport:
        try:
            self._link.flags()  # a task that has waited for a slot may come after the end
            if self._warm:
                self._warm.start()
            while self._run_one_worker() == "paused":
                pass
        except AttemptEndedError:
            self._link.tell(failure("lost", "was stopped, or found no sign of the driver."))
        except SparkTFError as error:
            self._link.tell(failure("error", f"stopped: {error}"))
        return TaskReport(self._id, self._link.unposted, self._carried_result)

    def _run_one_worker(self) -> str:
        """Waits for a rank, runs one worker process for it, and returns how that ended."""
        with ExitStack() as reservation:
            self._link.tell(self._waiting_event(reservation), urgent=True)
            roster = self._wait_for_rank()
            rank = roster.tasks.index(self._id)
            with scratch_directory() as scratch:
                Path(scratch, "attempt").write_bytes(pickle.dumps((self._attempt, roster)))
                try:
                    with closing(self._start_worker(Path(scratch), rank)) as process:
                        arguments = self._attempt, roster, rank, process, self._link
                        return Supervisor(*arguments, free_port=reservation.close).run()
                finally:
                    carried = Path(scratch, protocol.CARRIED_FILE)
                    self._carried_result = carried.read_bytes() if carried.exists() else None

    def _waiting_event(self, reservation: ExitStack) -> Event:
        """Makes the event that tells the driver that this task is waiting, and where it runs.

        It reserves the port on which the other workers will find this one.
        """
        executor = executor_option("--executor-id")
        event = {"kind": "waiting", "host": socket.gethostname(), "executor": executor}
        if self._attempt.resources.num_workers == 1:
            return event
        address = self._executor_address()
        host = LOOPBACK if self._attempt.driver_path else own_host(address, os.environ)
        try:
            port = reservation.enter_context(reserve_port(host)).getsockname()[1]
        except PermissionError as error:
            raise SparkTFError(
                f"Several workers need sockets, which this cluster denies its tasks ({error}). Use "
                "num_workers=1, or a cluster for one user, such as Databricks' dedicated mode."
            ) from None
        event |= {"address": f"{host}:{port}", "machine": machine_identity()}
        if host != LOOPBACK:
            event["host"] = host
        if self._gpu is not None:  # a number means the same GPU only within one executor
            where = f" of the executor {executor or address}" if self._gpu.isdigit() else ""
            event["gpu"] = self._gpu + where
        return event

    def _executor_address(self) -> str:
        if isinstance(self._context, BarrierTaskContext):
            return self._context.getTaskInfos()[self._id.partition].address
        return executor_option("--hostname") or socket.gethostname()

    def _wait_for_rank(self) -> Roster:
        since = time.monotonic()
        self._link.post_seconds = Times.post
        while True:
            self._link.post_if_due()
            flags = self._link.flags_if_due(since)
            while (file := self._attempt.roster(self._last_roster + 1)) in flags:
                roster = Roster.unpack(self._key.read(file))
                self._last_roster = roster.number
                if self._id in roster.tasks:
                    return roster
            time.sleep(_TICK_SECONDS)

    def _start_worker(self, scratch: Path, rank: int) -> WorkerProcess:
        threads = self._attempt.resources.threads or self._context.cpus()
        environment = worker_environment(os.environ, self._attempt.driver_path, threads, self._gpu)
        environment.update(self._attempt.resources.variables)
        warm_process = self._warm.process() if self._warm else None
        return WorkerProcess(scratch, rank, environment, self._key, warm_process)

    def _assigned_gpu(self) -> str:
        assigned = self._context.resources().get("gpu")
        return task_devices(
            assigned.addresses if assigned else [],
            os.environ.get("CUDA_VISIBLE_DEVICES"),
            self._attempt.resources.gpus_per_worker,
            local_rank=self._id.partition if self._attempt.driver_path else None,
        )
