"""Shows training at the driver: one bar on a terminal or in a notebook, a few lines in a log."""

import sys
import time
from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from sparktf.cluster.protocol import Event

_BAR = "{desc} {percentage:3.0f}%|{bar:12}| {unit}"
_LINE_SECONDS = 30
_EPOCH_LINE_SECONDS = 2


class _NotebookLine:
    """A stream that shows only its latest line, as one output of a notebook's cell.

    On standard error, a bar would look like a failure.
    """

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._output: Any = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        if text.strip():
            self._output.update({"text/plain": text.strip()}, raw=True)


def _screen() -> Any:
    """Returns the stream on which a bar can be drawn, or None."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return _NotebookLine()
    return sys.stderr if sys.stderr.isatty() else None


class Progress:
    def __init__(
        self, epochs: int, verbose: int, title: str = "", most_workers: int | None = None
    ) -> None:
        """`verbose` is Keras's: 0 for nothing, 1 for a bar if possible, 2 for a line each epoch.

        `most_workers` is for a fit whose number of workers can change.
        """
        self._epochs, self._verbose, self._most_workers = epochs, verbose, most_workers
        self._title = title and f"[{title}] "
        self._bar = None
        if verbose == 1 and (screen := _screen()):
            layout = {"bar_format": _BAR, "dynamic_ncols": sys.stderr.isatty()}
            starting = f"{self._title}Starting workers"
            self._bar = tqdm(total=1, desc=starting, unit="", file=screen, **layout)
        self._first: Event = {}
        self._printed = time.monotonic()
        self._unprinted = ""

    def show(self, event: Event) -> None:
        if event["point"] == "begin":
            self._first = event
            if self._verbose and _done(event):
                where = f"{event['epoch']} epochs and {event['step']} steps"
                where = ", with ".join([where, *self._workers(event)])
                tqdm.write(f"{self._title}Resuming after {where}.", file=sys.stderr)
        elif event["point"] != "end" and self._verbose:
            self._show_steps(event)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self._unprinted:
            _print(self._unprinted)

    def _show_steps(self, event: Event) -> None:
        total, done = self._epochs * event["steps"], _done(event)
        seconds = max(event["seconds"] - self._first["seconds"], 1e-9)
        left = seconds * (total - done) / max(done - _done(self._first), 1)
        epoch = f"{self._title}Epoch {event['epoch'] + 1}/{self._epochs}"
        pace = f"{event['rows'] / seconds:,.0f} rows/s, {tqdm.format_interval(left)} left"
        details = ", ".join([*self._workers(event), pace, *_described(event["logs"])])
        if self._bar is not None:
            self._bar.total, self._bar.n, self._bar.unit = total, done, details
            self._bar.set_description_str(epoch)
            return
        ended = event["point"] == "epoch"
        step = "" if ended else f", step {event['step']}/{event['steps']}"
        line = f"{epoch}{step}: {details}"
        between_epochs = 0 if self._verbose == 2 else _EPOCH_LINE_SECONDS
        pause = between_epochs if ended else _LINE_SECONDS
        if time.monotonic() - self._printed >= pause:
            _print(line)
            self._printed, self._unprinted = time.monotonic(), ""
        elif ended:
            self._unprinted = line

    def _workers(self, event: Event) -> list[str]:
        return [f"{event['workers']} of {self._most_workers} workers"] if self._most_workers else []


def _print(line: str) -> None:
    # In one write, since a tuner's fits print from several threads.
    print(line + "\n", end="", file=sys.stderr, flush=True)


def _done(event: Event) -> int:
    return event["epoch"] * event["steps"] + event["step"]


def _described(logs: Mapping[str, Any]) -> list[str]:
    names = sorted(logs, key=lambda name: (not name.endswith("loss"), name))
    return [f"{name}={logs[name]:.4g}" for name in names if isinstance(logs[name], float)]
