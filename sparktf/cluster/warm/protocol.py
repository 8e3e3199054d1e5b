"""Where a task finds its executor's warm process, and what the two say to each other.

They talk through a Unix socket in a private folder of the executor's. The task sends a `Request`
with the worker's pipes. The answers are lines of JSON: {"pid": ...} and later {"status": ...}, or
{"stale": reason}.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

READY = "ready"
_MOST_PIPES = 8


@dataclass(frozen=True)
class SocketLocation:
    folder: Path
    key: str  # differs for processes that would have imported their libraries differently

    @property
    def socket(self) -> Path:
        return self.folder / f"{self.key}.socket"

    @property
    def state_file(self) -> Path:
        return self.folder / f"{self.key}.state"

    def state(self) -> str:
        """Returns READY, or why the process could not get ready. Empty while it imports."""
        try:
            return self.state_file.read_text()
        except FileNotFoundError:
            return ""

    @contextmanager
    def address(self) -> Iterator[str]:
        """Yields a short path to the socket, by way of an open descriptor of its folder.

        A socket's address holds 107 bytes, and YARN's directories have longer names.
        """
        folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{folder}/{self.socket.name}"
        finally:
            os.close(folder)


@dataclass(frozen=True)
class Request:
    """Asks the warm process for a fork, with all that a cold worker would be started with."""

    scratch: str
    rank: int
    environment: dict[str, str]
    directory: str
    idle_seconds: float

    @property
    def module_path(self) -> list[str]:
        listed = self.environment["PYTHONPATH"].split(os.pathsep)
        return [os.path.normpath(os.path.join(self.directory, each)) for each in ["", *listed]]

    def send(self, connection: socket.socket, pipes: list[int]) -> None:
        socket.send_fds(connection, [b"."], pipes)
        connection.sendall(json.dumps(asdict(self)).encode() + b"\n")

    @classmethod
    def receive(cls, connection: socket.socket, pipes: list[int]) -> "Request":
        """Reads a request from a task.

        It adds the request's pipes to `pipes`, so that the caller can close them even if this
        raises.
        """
        pipes += socket.recv_fds(connection, 1, _MOST_PIPES)[1]
        with connection.makefile("rb") as lines:
            return cls(**json.loads(lines.readline()))
