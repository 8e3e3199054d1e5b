"""What driver, supervisors and worker processes tell each other.

Driver and supervisors talk through small files in the store. That needs no open port, and works
the same on Spark Connect, where executors cannot reach the client.
"""

import json
from dataclasses import dataclass
from typing import Any

from sparktf.store.location import Location
from sparktf.store.workspace import Workspace

# {"kind": ..., ...}. The launcher handles "started", "process", "done" and "failed". "log" and
# other kinds belong to the job, and reach the launcher's caller with a "rank" added.
Event = dict[str, Any]


@dataclass(frozen=True)
class Resources:
    num_workers: int = 1
    use_gpu: bool = False
    timeout: float = 300
    max_retries: int = 0
    retry_errors: bool = False  # whether an exception in the job is relaunched too
    gpus_per_worker: int = 1  # with use_gpu
    threads: int | None = None  # for each worker; by default spark.task.cpus


@dataclass(frozen=True)
class Attempt:
    """One start of all the workers."""

    workspace: Workspace
    name: str
    job: Location
    resources: Resources
    # Where the driver finds modules. Empty unless the workers are on the driver's machine.
    driver_path: tuple[str, ...]

    @property
    def directory(self) -> Location:
        return self.workspace.directory / self.name

    @property
    def heartbeat_seconds(self) -> float:
        return min(self.resources.timeout / 5, 10)

    @property
    def addresses(self) -> Location:
        """Written by the driver once every rank has started."""
        return self.directory / "addresses"

    @property
    def stop(self) -> Location:
        """Written by the driver. Until then a worker that is done stays up for its peers."""
        return self.directory / "stop"

    def result(self, rank: int) -> Location:
        return self.directory / f"result-{rank}"

    def create(self) -> None:
        self.directory.make_directory()
        (self.directory / "events").make_directory()

    def post(self, rank: int, sequence: int, events: list[Event]) -> None:
        """An empty list is a sign of life."""
        file = self.directory / "events" / f"{rank}-{sequence:012d}"
        file.write(json.dumps(events).encode())

    def collect(self) -> list[tuple[int, list[Event]]]:
        posted = []
        for file in (self.directory / "events").children():
            posted.append((int(file.name.partition("-")[0]), json.loads(file.read())))
            file.remove()
        return posted


def host_and_port(address: str) -> tuple[str, int]:
    """An IPv6 host is in brackets in an address, and without them for a socket."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def failure(cause: str, text: str) -> Event:
    """`text` continues the sentence "Rank 1 on host ...". The causes:

    error  the job raised an exception; never retried
    lost   the worker died, froze or was cut off
    peer   the worker lost contact with another, which usually has the real cause
    port   its port was taken
    """
    return {"kind": "failed", "cause": cause, "text": text}


class PeerLostError(Exception):
    """Raised by a job whose collective failed."""


class PortTakenError(Exception):
    """Raised by a job that could not listen on its address."""
