"""Starts a worker process and turns what it writes into events."""

import json
import logging
import os
import selectors
import signal
import subprocess
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path

from sparktf import _store_access
from sparktf.cluster.chatter import is_chatter
from sparktf.cluster.keys import Key
from sparktf.cluster.protocol import Event
from sparktf.cluster.warm.client import (
    UNKNOWN_STATUS,
    ForkedWorker,
    NotWarmError,
    StaleError,
    WarmProcess,
)
from sparktf.cluster.warm.protocol import Request

_LONGEST_LINE = 1 << 16


class _Pipes:
    """The worker's three standard streams, its events, and a lifeline that carries nothing."""

    def __init__(self) -> None:
        stdin, stdout, stderr, events, lifeline = (os.pipe() for _ in range(5))
        self.workers_ends = [stdin[0], stdout[1], stderr[1], events[1], lifeline[0]]
        self._own_ends = [stdin[1], stdout[0], stderr[0], events[0], lifeline[1]]
        self.commands = stdin[1]
        self.streams = selectors.DefaultSelector()
        self.streams.register(stdout[0], selectors.EVENT_READ, logging.INFO)
        self.streams.register(stderr[0], selectors.EVENT_READ, logging.WARNING)
        self.streams.register(events[0], selectors.EVENT_READ, None)

    def close_workers_ends(self) -> None:
        while self.workers_ends:
            os.close(self.workers_ends.pop())

    def close(self) -> None:
        self.close_workers_ends()
        self.streams.close()
        while self._own_ends:
            os.close(self._own_ends.pop())


class WorkerProcess:
    """A fork of the warm process if there is one that can be used, and a new Python otherwise."""

    def __init__(
        self,
        scratch: Path,
        rank: int,
        environment: dict[str, str],
        key: Key,
        warm: WarmProcess | None,
    ) -> None:
        self._scratch, self._rank, self._environment, self._warm = scratch, rank, environment, warm
        self._key = key
        self._unfinished: dict[int, bytes] = {}
        self._last_output: deque[str] = deque(maxlen=20)
        self._may_renew_warm_process = True
        self._is_announced = False
        self._start(why_cold=None if warm else "warm workers are off for this job")

    def _start(self, why_cold: str | None) -> None:
        """Forks the worker, or starts a new Python if there is a reason `why_cold`.

        It makes new pipes each time, so that a fork that comes too late ends at once.
        """
        self._why_cold, self._pipes = why_cold, _Pipes()
        self.send([self._key.secret.hex(), self._key.credentials, _store_access.tokens()])
        try:
            self._process = self._spawn() if why_cold else self._fork()
        except NotWarmError as error:
            self._pipes.close()
            self._start(str(error))
        else:
            self._pipes.close_workers_ends()

    def _spawn(self) -> subprocess.Popen[bytes] | ForkedWorker:
        stdin, stdout, stderr, *others = self._pipes.workers_ends
        arguments = [self._scratch, self._rank, *others]
        return subprocess.Popen(
            [sys.executable, "-m", "sparktf.cluster.worker", *map(str, arguments)],
            env=self._environment,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=others,
            start_new_session=True,  # so that whatever it starts can be ended with it
        )

    def _fork(self) -> ForkedWorker:
        assert self._warm is not None
        place = str(self._scratch), self._rank, self._environment, os.getcwd()
        request = Request(*place, self._warm.idle_seconds)
        return ForkedWorker(self._warm, request, self._pipes.workers_ends)

    def _await_start(self, seconds: float) -> Event:
        try:
            if isinstance(self._process, subprocess.Popen) or self._process.has_started(seconds):
                self._is_announced = True
                return {"kind": "process", "why_cold": self._why_cold}
        except NotWarmError as error:
            self.close()
            renews = isinstance(error, StaleError) and self._may_renew_warm_process
            self._may_renew_warm_process = False
            self._start(None if renews else str(error))
        return {"kind": "beat"}  # the warm process's imports do not count against `timeout`

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # its death is reported by `ending`
            os.write(self._pipes.commands, json.dumps(message).encode() + b"\n")

    def read(self, seconds: float) -> list[Event]:
        """Returns the worker's new events and output, after waiting at most `seconds`.

        Output comes ahead of the events that arrive with it.
        """
        if not self._is_announced:
            return [self._await_start(seconds)]
        events = []
        ready = [stream for stream, _ in self._pipes.streams.select(seconds)]
        for stream in sorted(ready, key=lambda stream: stream.data is None):
            data = os.read(stream.fd, _LONGEST_LINE)
            *lines, rest = (self._unfinished.pop(stream.fd, b"") + data).split(b"\n")
            if not data:
                self._pipes.streams.unregister(stream.fileobj)
            if stream.data is None:
                events += [json.loads(line) for line in lines]
            else:
                if not data or len(rest) > _LONGEST_LINE:
                    lines, rest = [*lines, rest], b""
                events += [self._log(line, stream.data) for line in lines if line.strip()]
            self._unfinished[stream.fd] = rest
        return events

    def ending(self) -> str | None:
        """How the process ended, or None while it runs."""
        code = self._process.poll()
        if code is None:
            return None
        text = f"exited with status {code}." if code >= 0 else f"was killed by signal {-code}."
        if code == UNKNOWN_STATUS:
            text = "ended, as did the warm process that it came from. Memory may have run out."
        if code == -signal.SIGKILL:
            text += (
                " That usually means it ran out of memory: raise spark.executor.memoryOverhead, "
                "or lower batch_size or spark.sparktf.cacheSize."
            )
        if self._last_output:
            text += "\n\nIts last output:\n" + "\n".join(self._last_output)
        return text

    def close(self) -> None:
        if self._process.pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._pipes.close()
        self._process.wait()

    def _log(self, line: bytes, level: int) -> Event:
        # Of a line that a progress bar redraws, only the last state is worth keeping.
        text = line.decode(errors="replace").rstrip().rpartition("\r")[2]
        if is_chatter(text):
            level = logging.DEBUG
        else:
            self._last_output.append(text)
        return {"kind": "log", "level": level, "text": text}
