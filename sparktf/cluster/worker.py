"""The worker process: a fork of the warm process, or `python -m sparktf.cluster.worker`.

TensorFlow's collectives can be set up once in a process, before any operation, and Spark reuses
its Python workers. So every job gets a new process, which ends when its standard input closes.
"""

import json
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import cloudpickle

from sparktf import _store_access
from sparktf.cluster.addresses import LOOPBACK, PortTakenError, host_and_port
from sparktf.cluster.keys import Key
from sparktf.cluster.lifeline import end_group_when_closed
from sparktf.cluster.protocol import (
    CARRIED_FILE,
    LARGEST_CARRIED_BYTES,
    PAUSE,
    Attempt,
    PausedError,
    PeerLostError,
    Roster,
    failure,
)
from sparktf.errors import SparkTFError
from sparktf.store.failures import FullError
from sparktf.store.location import Location


class Worker:
    """What a job is called with."""

    def __init__(
        self, attempt: Attempt, roster: Roster, key: Key, rank: int, scratch: Path, events_fd: int
    ) -> None:
        self.key = key
        self.rank = rank
        self.size = len(roster.tasks)
        self.resources = attempt.resources
        self.addresses = roster.addresses
        self.use_gpu = attempt.resources.use_gpu
        self.may_share_memory = attempt.resources.share_memory and not self.use_gpu
        self.timeout = attempt.resources.timeout
        # The same on all ranks, and unique to this start.
        self.group_name = uuid.uuid5(uuid.UUID(attempt.name), str(roster.number)).hex
        self.is_asked_to_pause = False
        self.scratch = scratch  # a private local directory, removed afterwards
        self._is_local = bool(attempt.driver_path)
        self._events = os.fdopen(events_fd, "w", buffering=1)
        self._lock = threading.Lock()
        self._addresses: SimpleQueue[list[str]] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._questions = 0

    @property
    def is_on_one_machine(self) -> bool:
        """Whether all workers are on one machine."""
        return all(host_and_port(each)[0] == LOOPBACK for each in self.addresses)

    def emit(self, kind: str, **fields: Any) -> None:
        """Sends an event to the driver."""
        with self._lock:
            self._events.write(json.dumps({"kind": kind, **fields}) + "\n")

    def ask(self, kind: str, **fields: Any) -> Any:
        """On rank 0: sends an event, and waits for the driver's answer."""
        self._questions += 1
        self.emit(kind, question=self._questions, **fields)
        return self._answers.get()

    def announce_pausable(self) -> None:
        """Says that the job heeds `is_asked_to_pause`, and could go on with any other workers."""
        self.emit("pausable")

    def announce_advance(self) -> None:
        """Says that a relaunch would now begin further on than this start did. Once is enough."""
        self.emit("advanced")

    def join(self) -> list[str]:
        """Gets all workers' addresses from the supervisor, sets TF_CONFIG, and returns them.

        Call it late: it frees the reserved port.
        """
        self.emit("joining")
        addresses = self._addresses.get()
        self.set_tf_config(addresses)
        return addresses

    def set_tf_config(self, addresses: Sequence[str]) -> None:
        task = {"type": "worker", "index": self.rank}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})

    def announce_listening(self) -> None:
        """Says that this worker listens on its address, so a peer that does not is cut off."""
        self.emit("connected")

    def pin_to_cores(self) -> None:
        """Gives this worker cores of its own, if the workers fill this machine between them.

        That speeds up steps in a graph. It slows down code that hands work from thread to thread,
        as Keras under a strategy does.
        """
        if sys.platform == "linux" and self._is_local:
            cores, each = sorted(os.sched_getaffinity(0)), int(os.environ["OMP_NUM_THREADS"])
            if each * self.size == len(cores):
                os.sched_setaffinity(0, cores[self.rank * each : (self.rank + 1) * each])

    def _follow_supervisor(self, commands: Any) -> None:
        for command in map(json.loads, commands):
            if command == PAUSE:
                self.is_asked_to_pause = True
            elif isinstance(command, dict) and "tokens" in command:
                _store_access.adopt_tokens(command["tokens"])
            elif isinstance(command, dict):
                self._answers.put(command["answer"])
            else:
                self._addresses.put(command)
        os.killpg(0, signal.SIGKILL)

    def _send_beats(self, seconds: float) -> None:
        while True:
            self.emit("beat")
            time.sleep(seconds)


def describe(error: BaseException) -> str:
    """The exception, then its traceback from the first frame that is not sparktf's."""
    if isinstance(error, SparkTFError):
        return f"stopped: {error}"
    report = traceback.TracebackException.from_exception(error)
    package = str(Path(__file__).parents[1]) + os.sep
    own = [frame.filename.startswith(package) for frame in report.stack]
    if not all(own):
        del report.stack[: own.index(False)]
    summary = "".join(report.format_exception_only()).strip()
    return f"raised {summary}\n\n{''.join(report.format()).rstrip()}"


def _write_result(result: bytes, file: Location, key: Key, scratch: Path) -> None:
    try:
        key.write(file, result)
    except FullError:
        if len(result) > LARGEST_CARRIED_BYTES:
            raise
        (scratch / CARRIED_FILE).write_bytes(result)


def main(scratch: Path, rank: int, events_fd: int, lifeline: int) -> None:
    end_group_when_closed(lifeline)
    _store_access.adopt_from_parent()
    os.set_inheritable(lifeline, False)
    os.set_inheritable(events_fd, False)
    commands = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    attempt, roster = pickle.loads((scratch / "attempt").read_bytes())
    secret, credentials, tokens = json.loads(commands.readline())
    _store_access.adopt_tokens(tokens)
    key = Key(bytes.fromhex(secret), credentials)
    worker = Worker(attempt, roster, key, rank, scratch, events_fd)
    follower = threading.Thread(target=worker._follow_supervisor, args=(commands,), daemon=True)
    follower.start()
    threading.Thread(
        target=worker._send_beats, args=(attempt.heartbeat_seconds,), daemon=True
    ).start()
    try:
        result = pickle.loads(key.read(attempt.job))(worker)
        _write_result(cloudpickle.dumps(result), attempt.result(rank), key, scratch)
        outcome = {"kind": "done"}
    except PausedError:
        outcome = {"kind": "paused"}
    except PeerLostError as error:
        outcome = failure("peer", f"lost contact with another worker: {error}")
    except PortTakenError as error:
        outcome = failure("port", f"could not listen on its port: {error}")
    except BaseException as error:
        outcome = failure("error", describe(error))
    sys.stdout.flush()
    sys.stderr.flush()
    worker.emit(**outcome)
    follower.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
