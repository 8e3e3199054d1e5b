"""What driver, supervisors and worker processes tell each other.

Driver and supervisors talk through small files in the store. That needs no open port, and works
the same on Spark Connect, where executors cannot reach the client. Stores charge and throttle by
the call, so while the workers run the store is seldom asked. The end of an attempt does not wait
for that: the tasks end by themselves, and the driver hears of it from Spark. Every file
that has content is signed with the launch's key.

A task first says that it is waiting. The driver gives ranks to waiting tasks in a roster, and each
of them runs one worker process for it. Workers that have paused wait for the next roster.
"""

import json
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparktf.store.location import Location
from sparktf.store.workspace import Workspace

# {"kind": ..., ...}. The launcher handles "waiting", "process", "pausable", "advanced", "done",
# "paused" and "failed". "log" and other kinds belong to the job, and reach the launcher's caller
# with a "rank" added. If one has a "question" number, its worker waits for what the caller returns.
Event = dict[str, Any]

PAUSE = "pause"  # a supervisor's command to its worker


# Of a result that the store has no room for. Spark Connect's limit for a message is 128 MiB.
LARGEST_CARRIED_BYTES = 100 << 20
CARRIED_FILE = "result"  # in the worker's scratch directory


@dataclass(frozen=True)
class Resources:
    num_workers: int = 1
    use_gpu: bool = False
    timeout: float = 300
    max_retries: int = 0
    retry_errors: bool = False  # whether an exception in the job is relaunched too
    gpus_per_worker: int = 1  # with use_gpu
    threads: int | None = None  # for each worker; by default spark.task.cpus
    transport: str = "auto"  # as in spark.sparktf.transport
    allows_open_port: bool = False  # TensorFlow's without its guard, and NCCL's beyond loopback
    share_memory: bool = True  # between workers on one machine, unless the conf forbids it
    min_workers: int | None = None  # if set, the tasks are never a barrier stage
    settle_seconds: float = 3  # with fewer than `num_workers`, the wait for one more
    variables: tuple[tuple[str, str], ...] = ()  # for the workers' environment

    @property
    def least_workers(self) -> int:
        return self.min_workers or self.num_workers

    def uses_nccl(self, is_on_one_machine: bool) -> bool:
        is_allowed = is_on_one_machine or self.allows_open_port
        return self.use_gpu and self.transport != "tls" and is_allowed


class TaskId(NamedTuple):
    partition: int
    try_number: int  # above 0 where Spark runs a task again, or speculates


@dataclass(frozen=True)
class Roster:
    """Who works together, by rank."""

    number: int
    tasks: list[TaskId]
    addresses: list[str]

    def packed(self) -> bytes:
        return json.dumps([self.number, self.tasks, self.addresses]).encode()

    @classmethod
    def unpack(cls, packed: bytes) -> "Roster":
        number, tasks, addresses = json.loads(packed)
        return cls(number, [TaskId(*each) for each in tasks], addresses)


@dataclass(frozen=True)
class Attempt:
    """One Spark job, whose tasks supervise the workers. It ends when a worker is lost."""

    workspace: Workspace
    name: str
    job: Location
    resources: Resources
    # Where the driver finds modules. Empty unless the workers are on the driver's machine.
    driver_path: tuple[str, ...]
    barrier: bool

    @property
    def directory(self) -> Location:
        return self.workspace.directory / self.name

    @property
    def heartbeat_seconds(self) -> float:
        """The time between the signs of life that a worker gives its supervisor."""
        return min(self.resources.timeout / 5, 10)

    @property
    def flags(self) -> Location:
        """The directory of flag files. One listing tells a supervisor all that it has to know."""
        return self.directory / "flags"

    @property
    def running(self) -> Location:
        """The flag that exists while the attempt goes on.

        The driver removes it to stop the workers, which works on a full store too.
        """
        return self.flags / "running"

    def roster(self, number: int) -> Location:
        """Returns the file of a roster. Rosters are numbered from 1."""
        return self.flags / f"roster-{number}"

    def pause(self, roster: int) -> Location:
        """Returns the flag that asks that roster's workers to save their work and end."""
        return self.flags / f"pause-{roster}"

    def tokens(self, number: int) -> Location:
        """Returns the file of Hadoop's delegation tokens after `number` renewals by Spark.

        It is encrypted.
        """
        return self.flags / f"tokens-{number}"

    def answer(self, roster: int, question: int) -> Location:
        return self.flags / f"answer-{roster}-{question}"

    def done(self, roster: int, rank: int) -> Location:
        """Returns the flag that says that this worker is done or has paused.

        Such a worker stays up for its peers, until all have set their flags.
        """
        return self.flags / f"done-{roster}-{rank}"

    def result(self, rank: int) -> Location:
        return self.directory / f"result-{rank}"

    @property
    def posts(self) -> Location:
        return self.directory / "posts"

    def create(self) -> None:
        for directory in (self.directory, self.flags, self.posts):
            directory.make_directory()
        self.running.write(b"")


@dataclass(frozen=True)
class TaskReport:
    """What a task returns through Spark: whatever the store did not take."""

    task: TaskId
    events: list[Event]
    result: bytes | None = None


def pause_after(began: float, longest: float) -> float:
    """Returns how long to wait between two looks at the store, at most `longest` seconds.

    Something has been expected there since `began`, and the wait grows with that time.
    """
    return min(max((time.monotonic() - began) / 5, 0.05), longest)


def failure(cause: str, text: str) -> Event:
    """Makes the event that reports a worker's failure.

    `text` continues the sentence "Rank 1 on host ...". The causes:

    error  the job raised an exception; retried only with `retry_errors`
    lost   the worker died, froze or was cut off
    peer   the worker lost contact with another, which usually has the real cause
    port   its port was taken
    """
    return {"kind": "failed", "cause": cause, "text": text}


class PausedError(Exception):
    """Raised on every rank by a job that was asked to pause, once its work is saved."""


class PeerLostError(Exception):
    """Raised by a job whose collective failed."""
