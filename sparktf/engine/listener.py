"""What the driver does with the events of a fit's workers."""

import logging
from collections import deque
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark.starvation import ending_starved_jobs
from sparktf.cluster import preflight
from sparktf.cluster.output import show_output, tagged
from sparktf.cluster.protocol import Event
from sparktf.engine.progress import Progress
from sparktf.engine.request import FitRequest
from sparktf.store.location import Location
from sparktf.training.outbox import Delivery

_LOG = logging.getLogger("sparktf")
_LOG_LINES = 10_000


class Listener:
    def __init__(
        self, spark: SparkSession, request: FitRequest, delivery: Delivery, outbox: Location
    ) -> None:
        self._spark, self._request, self._delivery, self._outbox = spark, request, delivery, outbox
        most_workers = request.resources.num_workers if request.resources.min_workers else None
        self.progress = Progress(request.epochs, request.verbose, request.title, most_workers)
        self.output: deque[str] = deque(maxlen=_LOG_LINES)
        self.starts: list[Event] = []  # the latest report of each start of the workers
        self._stops_after: dict[int, bool] = {}

    def __call__(self, event: Event) -> bool | None:
        """Handles one event. Only the end of an epoch gets an answer: whether to stop."""
        match event["kind"]:
            case "log":
                show_output(event, bool(self._request.verbose))
                self.output.append(tagged(event))
            case "gpus":
                preflight.check_gpus_are_distinct(event["by_rank"])
            case "files":
                self._delivery.empty(self._outbox)
            case "transport":
                name = event["name"]
                _LOG.info("Transport between workers: %s.", name, extra={"transport": name})
            case "progress":
                self.progress.show(event)
                earlier = self.starts if event["point"] == "begin" else self.starts[:-1]
                self.starts = [*earlier, event]
                if self._request.on_progress:
                    self._request.on_progress(event)
            case "epoch":
                return self._ask_user(event["epoch"], event["logs"])
        return None

    def _ask_user(self, epoch: int, logs: dict[str, Any]) -> bool:
        """Calls the user's `on_epoch`, and returns whether to stop.

        It asks once for each epoch, although relaunched workers may end an epoch again.
        """
        if epoch not in self._stops_after and self._request.on_epoch:
            advice = "Use no Spark in on_epoch, or lower num_workers to leave it a slot."
            with ending_starved_jobs(self._spark, self._request.resources.timeout, advice):
                self._stops_after[epoch] = bool(self._request.on_epoch(epoch, logs))
        return self._stops_after[epoch]
