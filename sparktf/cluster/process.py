"""Starts a worker process and turns what it writes into events."""

import json
import logging
import os
import re
import selectors
import signal
import subprocess
import sys
from collections import deque
from contextlib import suppress
from pathlib import Path

from sparktf.cluster.protocol import Event

_LONGEST_LINE = 1 << 16
# The chatter of TensorFlow's, gRPC's and XLA's native code.
_NOISE = re.compile(
    r"[IWE]\d{4} \d\d:\d\d:\d|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+: [IWE] "
    r"|WARNING: All log messages before absl|To enable the following instructions"
    r"|=== Source Location Trace|(external|tensorflow)/\S+\.(cc|h):\d+$"
)


def is_chatter(line: str) -> bool:
    return bool(_NOISE.match(line))


class WorkerProcess:
    def __init__(self, scratch: Path, rank: int, environment: dict[str, str]) -> None:
        self._events_fd, writing_end = os.pipe()
        arguments = [str(scratch), str(rank), str(writing_end)]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "sparktf.cluster.worker", *arguments],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[writing_end],
            start_new_session=True,  # so that whatever it starts can be ended with it
        )
        os.close(writing_end)
        assert self._process.stdout and self._process.stderr
        self._streams = selectors.DefaultSelector()
        self._streams.register(self._process.stdout, selectors.EVENT_READ, logging.INFO)
        self._streams.register(self._process.stderr, selectors.EVENT_READ, logging.WARNING)
        self._streams.register(self._events_fd, selectors.EVENT_READ, None)
        self._unfinished: dict[int, bytes] = {}
        self._last_output: deque[str] = deque(maxlen=20)

    def send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # its death is reported by `ending`
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def read(self, seconds: float) -> list[Event]:
        """Waits at most `seconds`. Output comes ahead of the events that arrive with it."""
        events = []
        ready = [stream for stream, _ in self._streams.select(seconds)]
        for stream in sorted(ready, key=lambda stream: stream.data is None):
            data = os.read(stream.fd, _LONGEST_LINE)
            *lines, rest = (self._unfinished.pop(stream.fd, b"") + data).split(b"\n")
            if not data:
                self._streams.unregister(stream.fileobj)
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
        if code == -signal.SIGKILL:
            text += (
                " That usually means it ran out of memory: raise spark.executor.memoryOverhead, "
                "or lower batch_size or spark.sparktf.cacheSize."
            )
        if self._last_output:
            text += "\n\nIts last output:\n" + "\n".join(self._last_output)
        return text

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._streams.close()
        os.close(self._events_fd)
        with suppress(BrokenPipeError), self._process:  # closes the pipes and reaps it
            pass

    def _log(self, line: bytes, level: int) -> Event:
        # Of a line that a progress bar redraws, only the last state is worth keeping.
        text = line.decode(errors="replace").rstrip().rpartition("\r")[2]
        if is_chatter(text):
            level = logging.DEBUG
        else:
            self._last_output.append(text)
        return {"kind": "log", "level": level, "text": text}
