"""Takes the workers through a number of steps together, pausing now and then to agree."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from sparktf.backends.base import Logs, Steps
from sparktf.batches.reader import BatchGroup, Reader
from sparktf.exchange.collectives import Collectives
from sparktf.training import metrics
from sparktf.training.replica import Replica, restoring
from sparktf.training.stopwatch import Stopwatch

_STRETCH_SECONDS = 0.5


@dataclass(frozen=True)
class Pause:
    """How far the steps have come when the workers pause. It is the same on every worker."""

    step: int  # how many are done
    rows: int  # since the last pause
    logs: dict[str, Any]  # of all rows for a batch hook, and else the mean of the workers' logs
    due: bool


class StepRunner:
    def __init__(
        self, steps: Steps, reader: Reader, replica: Replica, collectives: Collectives
    ) -> None:
        self.steps, self.reader = steps, reader
        self._replica, self._collectives = replica, collectives
        self.stopwatch = Stopwatch()
        self._stretch = 1
        self._last_stretch = reader.position, 0
        self._own: Logs = {}
        self._averaged: Logs = {}

    def run(
        self,
        first: int,
        end: int,
        every: int | None = None,
        begin_hook: Callable[[int], None] | None = None,
        is_due: Callable[[], bool] = lambda: False,
    ) -> Iterator[Pause]:
        """Takes the steps from `first` to `end`, and yields a Pause after each stretch of them.

        It pauses `every` so many steps, or else about twice a second. Rank 0 answers `is_due`.
        A `begin_hook` means that callbacks run at each pause, and so must see all rows' metrics.
        """
        step = first
        self._replica.use(self.steps)
        exchanged = self.steps.exchange_seconds()
        if not first:
            self.steps.at_edge_of_pass()
        while step < end:
            count = min(every or self._stretch, end - step)
            if begin_hook:
                begin_hook(step)
            self._replica.before_steps()
            self._last_stretch = self.reader.position, count
            started = time.perf_counter()
            rows, fraction = self._advance(count)
            earlier, exchanged = exchanged, self.steps.exchange_seconds()
            self.stopwatch.move_to_exchange(exchanged - earlier)
            self._collectives.transport.count_steps(count)
            wanted = count * _STRETCH_SECONDS / (time.perf_counter() - started)
            stretch = min(int(wanted) + 1, 16 * self._stretch, 1 << 16)
            decisions = [stretch, is_due()] if self._collectives.rank == 0 else [0, 0]
            weighted = metrics.weighted(self._own, fraction)
            with self.stopwatch.on("exchange"):
                (stretch, due), *averaged = self._collectives.sum_arrays([decisions, *weighted])
            self._stretch = int(stretch)
            self._averaged = dict(zip(self._own, averaged, strict=True))
            if begin_hook and self._replica.has_divided_metrics:
                with self.stopwatch.on("callbacks"):
                    self._own = self._averaged = metrics.step_logs(
                        self._replica, self._collectives, self._own, self._averaged
                    )
            step += count
            yield Pause(step, rows, metrics.plain(self._averaged), bool(due))
        self.steps.at_edge_of_pass()

    def logs(self) -> dict[str, Any]:
        """Merges the metrics, and returns the logs of all workers' rows since they were reset."""
        return metrics.global_logs(self._replica, self._collectives, self._own, self._averaged)

    def last_batches(self) -> Iterator[BatchGroup]:
        """Reads the batches between the last two pauses once more. No step can follow."""
        position, count = self._last_stretch
        self.reader.seek(self.reader.schedule, position)
        return self.reader.read(count)

    def _advance(self, count: int) -> tuple[int, float]:
        """Takes `count` steps.

        Returns the rows of all workers in them, and this worker's fraction of the last batch.
        """
        rows, replica = 0, self._replica
        for group in self._groups(count):
            if group.tensors is None:
                # Its peers wait for it in every collective, so it steps on a row that has no say.
                with restoring(replica.own_state):
                    filler = self.reader.sample([0])
                    self._own = self.steps.run(filler, group.sizes, group.totals)
            else:
                self._own = self.steps.run(group.tensors, group.sizes, group.totals)
            replica.rows_seen += int(group.sizes.sum())
            rows += int(group.totals.sum())
        return rows, group.sizes[-1] / group.totals[-1]

    def _groups(self, count: int) -> Iterator[BatchGroup]:
        while count:
            admitted = self.steps.tables.admit(count)
            groups = self.reader.read(admitted)
            while group := self._next(groups):
                yield group
            count -= admitted

    def _next(self, groups: Iterator[BatchGroup]) -> BatchGroup | None:
        with self.stopwatch.on("input"):
            return next(groups, None)
