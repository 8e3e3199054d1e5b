"""A task's side of the warm process: finds or starts it, and asks it for a worker."""

import fcntl
import hashlib
import json
import os
import select
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from sparktf.cluster.executors import executor_of, is_running
from sparktf.cluster.warm.protocol import READY, Request, SocketLocation

# How long a worker waits for an answer: from a process that is ready, and from one that imports.
_ANSWER_SECONDS = 3
_IMPORT_SECONDS = 120
# The exit status of a worker that has outlived the warm process, which alone could tell it.
UNKNOWN_STATUS = 256
# Each worker gets its own, and no import reads them.
_NOT_IN_KEY = ("PYTHONPATH", "PYTHON_WORKER_FACTORY_")


class NotWarmError(Exception):
    """Says why the warm process gives no worker."""


class StaleError(NotWarmError):
    """The warm process has imported outdated code and has ended. A new one would do."""


class WarmProcess:
    def __init__(self, preload: str, idle_seconds: float, environment: Mapping[str, str]) -> None:
        """`environment` is what the process starts with, if it has to be started."""
        self.idle_seconds = idle_seconds
        self._preload, self._environment = preload, environment

    def connect(self) -> tuple[socket.socket, SocketLocation]:
        """Connects to the warm process. Starts it if need be, without waiting for its imports."""
        executor, local = executor_of(os.getpid()), os.environ.get("SPARK_LOCAL_DIRS")
        if executor is None or not local:
            raise NotWarmError("the task does not run below an executor's JVM on Linux")
        place = SocketLocation(Path(local.split(",")[0], f"sparktf-warm-{executor}"), self._key())
        try:
            _make_private(place.folder)
            with open(place.folder / "lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if place.state() not in ("", READY):
                    raise NotWarmError(place.state())
                with suppress(FileNotFoundError, ConnectionRefusedError):
                    return _connection(place), place
                self._start(place, executor)
                return _connection(place), place
        except OSError as error:
            raise NotWarmError(str(error)) from None

    def _key(self) -> str:
        # Any variable may be one that a library reads as it is imported. One of them names the
        # session, so the users of a Spark Connect server do not share a process.
        variables = [
            each for each in self._environment.items() if not each[0].startswith(_NOT_IN_KEY)
        ]
        described = json.dumps([sys.executable, self._preload, sorted(variables)])
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def _start(self, place: SocketLocation, executor: int) -> None:
        # An executor keeps one. Any other ends when it finds its socket gone.
        for file in place.folder.glob("*.*"):
            file.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, place.address() as address:
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            arguments = [listener.fileno(), place.folder, place.key, executor]
            arguments += [self.idle_seconds, self._preload]
            process = subprocess.Popen(
                [sys.executable, "-m", "sparktf.cluster.warm.server", *map(str, arguments)],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        threading.Thread(target=process.wait, daemon=True).start()  # so that it leaves no zombie


class ForkedWorker:
    """A worker that the warm process forks, or is about to. It is watched like a Popen."""

    def __init__(self, warm: WarmProcess, request: Request, pipes: list[int]) -> None:
        self.pid: int | None = None
        self._status: int | None = None
        self._connection, self._place = warm.connect()
        self._answers = b""
        self._is_connected = True
        self._deadline = time.monotonic() + _IMPORT_SECONDS
        try:
            request.send(self._connection, pipes)
        except OSError as error:
            self._connection.close()
            raise NotWarmError(str(error)) from None

    def has_started(self, seconds: float) -> bool:
        """Whether the worker has been forked, after waiting at most `seconds`.

        Raises NotWarmError if it never will be.
        """
        self._listen(seconds)
        if self.pid is not None:
            return True
        state = self._place.state()
        if not self._is_connected:
            raise NotWarmError(state if state not in ("", READY) else "the warm process has ended")
        if state == READY:
            self._deadline = min(self._deadline, time.monotonic() + _ANSWER_SECONDS)
        if time.monotonic() > self._deadline:
            self._place.socket.unlink(missing_ok=True)  # the next launch starts another
            raise NotWarmError("the warm process does not answer")
        return False

    def poll(self) -> int | None:
        if self.pid is None:
            return None
        self._listen(0)
        if self._status is None and not is_running(self.pid):
            self._listen(1)  # the status is on its way, unless the warm process is dead or frozen
            self._status = UNKNOWN_STATUS if self._status is None else self._status
        return self._status

    def wait(self) -> None:
        """Waits for the worker's end, and then closes the connection to the warm process.

        Call it only for a worker that has been killed or has not started.
        """
        while self.pid is not None and self.poll() is None:
            time.sleep(0.005)
        self._connection.close()

    def _listen(self, seconds: float) -> None:
        if not (self._is_connected and _is_readable(self._connection, seconds)):
            return
        data = b""
        with suppress(ConnectionResetError):
            data = self._connection.recv(1 << 16)
        self._is_connected = bool(data)
        *lines, self._answers = (self._answers + data).split(b"\n")
        for answer in map(json.loads, lines):
            if "stale" in answer:
                raise StaleError(answer["stale"])
            self.pid = answer.get("pid", self.pid)
            self._status = answer.get("status")


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    waiting = select.poll()  # select() fails in a process with many open files
    waiting.register(connection, select.POLLIN)
    return bool(waiting.poll(1000 * seconds))


def _connection(place: SocketLocation) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(_ANSWER_SECONDS)
        with place.address() as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise NotWarmError(f"{folder} is not private to this user")
