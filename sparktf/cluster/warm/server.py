"""The warm process: `python -m sparktf.cluster.warm.server`.

It imports the libraries and runs nothing with them, which is what makes it safe to fork.
"""

import gc
import io
import json
import os
import pkgutil
import select
import socket
import struct
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from sparktf.cluster import worker
from sparktf.cluster.executors import executor_of, is_running
from sparktf.cluster.warm.freshness import ImportedCode
from sparktf.cluster.warm.protocol import READY, Request, SocketLocation

_BUSY_TICK_SECONDS = 0.02  # a task hears of its worker's end this late at most
_IDLE_TICK_SECONDS = 0.5
_REQUEST_SECONDS = 2


class _Server:
    def __init__(
        self, listener: socket.socket, place: SocketLocation, executor: int, idle_seconds: float
    ) -> None:
        self._listener: socket.socket | None = listener
        self._place, self._executor, self._idle_seconds = place, executor, idle_seconds
        self._socket_id = place.socket.stat().st_ino
        self._workers: dict[int, socket.socket] = {}

    def load(self, preload: str) -> None:
        variables, path = dict(os.environ), list(sys.path)
        self._code = ImportedCode(lambda: pkgutil.resolve_name(preload)())
        # A cold worker would make these changes itself, with its own imports.
        self._set_by_imports = dict(os.environ.items() - variables.items())
        given = {os.getcwd(), *map(os.path.abspath, variables["PYTHONPATH"].split(os.pathsep))}
        self._own_path = [each for each in sys.path if each not in given or each not in path]
        gc.freeze()  # or each worker's first collection would copy every page

    def serve(self) -> tuple[Request, list[int]] | None:
        """Forks a worker for each request.

        In each new worker it returns the request and its pipes. In the warm process it returns
        None, when it is time to end.
        """
        used = time.monotonic()
        while (self._listener or self._workers) and is_running(self._executor):
            tick = _BUSY_TICK_SECONDS if self._workers else _IDLE_TICK_SECONDS
            called, _, _ = select.select([self._listener] if self._listener else [], [], [], tick)
            if called and (forked := self._answer(called[0].accept()[0])):
                return forked
            if called or self._workers:
                used = time.monotonic()
            self._report_ended_workers()
            if time.monotonic() - used > self._idle_seconds or self._is_replaced():
                self._stop_listening()
        return None

    def _answer(self, connection: socket.socket) -> tuple[Request, list[int]] | None:
        pipes: list[int] = []
        # A task that only wants this process to be there hangs up without a request.
        with connection, suppress(OSError, ValueError, TypeError):
            if self._is_own_task(connection):
                connection.settimeout(_REQUEST_SECONDS)
                request = Request.receive(connection, pipes)
                self._idle_seconds = request.idle_seconds
                if change := self._code.change(request.module_path):
                    self._stop_listening()
                    _tell(connection, stale=change)
                elif pid := os.fork():
                    self._workers[pid] = connection.dup()
                    _tell(connection, pid=pid)
                else:
                    return request, pipes
        for pipe in pipes:
            os.close(pipe)
        return None

    def _is_own_task(self, connection: socket.socket) -> bool:
        """Whether the caller runs as this user and below this executor.

        The user is not enough: YARN without Kerberos runs all applications as one.
        """
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        pid, user, _ = struct.unpack("iII", credentials)
        return user == os.geteuid() and executor_of(pid) == self._executor

    def _report_ended_workers(self) -> None:
        for pid in list(self._workers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with self._workers.pop(pid) as connection, suppress(OSError):
                    _tell(connection, status=os.waitstatus_to_exitcode(status))

    def _is_replaced(self) -> bool:
        """Whether this process's socket file has been replaced or removed.

        That includes Spark's removal of the executor's directories, as when a context stops.
        """
        try:
            return self._place.socket.stat().st_ino != self._socket_id
        except OSError:
            return True

    def _stop_listening(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener = None

    def become_worker(self, request: Request, pipes: list[int]) -> None:
        """In the fork: takes on all that a new process would have been started with."""
        os.setsid()
        self._stop_listening()
        for connection in self._workers.values():
            connection.close()
        for number, pipe in enumerate(pipes[:3]):
            os.dup2(pipe, number)
            os.close(pipe)
        # The present ones take themselves for files that can seek.
        sys.stdout, sys.stderr = _reopened(1, sys.stdout), _reopened(2, sys.stderr)
        os.chdir(request.directory)
        os.environ.clear()
        os.environ.update(request.environment | self._set_by_imports)
        sys.path[:] = dict.fromkeys([*request.module_path, *self._own_path])
        np.random.seed()  # Python's own generator takes a new seed at a fork by itself
        worker.main(Path(request.scratch), request.rank, *pipes[3:])


def _tell(connection: socket.socket, **answer: object) -> None:
    connection.sendall(json.dumps(answer).encode() + b"\n")


def _reopened(number: int, like: TextIO) -> TextIO:
    file = io.FileIO(number, "w", closefd=False)
    return io.TextIOWrapper(file, like.encoding, like.errors, write_through=True)


def main(listener: str, folder: str, key: str, executor: str, idle: str, preload: str) -> None:
    place = SocketLocation(Path(folder), key)
    server = _Server(socket.socket(fileno=int(listener)), place, int(executor), float(idle))
    try:
        server.load(preload)
    except Exception as error:
        place.state_file.write_text(traceback.format_exception_only(error)[-1].strip())
        return
    place.state_file.write_text(READY)
    if forked := server.serve():
        server.become_worker(*forked)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # Python would take a second to dismantle the libraries
