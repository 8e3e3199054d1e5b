"""Starts warm processes on idle executors, where a worker may have to start after a loss."""

import math
import time
from collections.abc import Collection
from functools import partial

from pyspark.sql import SparkSession

from sparktf._spark import compat, executors
from sparktf._spark.tasks import SparkAction, numbered
from sparktf._timing import Times
from sparktf.cluster import allocation
from sparktf.cluster.protocol import Resources
from sparktf.cluster.task import warm_up
from sparktf.cluster.warm.plan import WarmPlan


class Spares:
    """Keeps warm processes on the idle executors during one attempt.

    It only saves time, so nothing waits for its job or minds its failure.
    """

    def __init__(self, spark: SparkSession, resources: Resources, warm: WarmPlan | None) -> None:
        # Under dynamic allocation a task would keep an idle executor from being released.
        is_useful = resources.max_retries and not allocation.is_dynamic(spark)
        self._spark, self._warm = spark, warm if is_useful else None
        self._job: SparkAction | None = None
        self._warmed: set[str] = set()
        self._next_look: float | None = None
        self._expiry = -math.inf

    def tend(self, busy: Collection[str | None]) -> None:
        """Starts a job that warms the idle executors, if one is due.

        Call it now and then while the workers train. `busy` has the executor of each worker.
        """
        now = time.monotonic()
        self._next_look = self._next_look or now + Times.spare_look
        is_due = now >= self._next_look and (self._job is None or self._job.wait(0))
        if not (self._warm and is_due and all(busy)):  # in local mode they have no executors
            return
        self._next_look = now + Times.spare_look
        idle = executors.registered(self._spark).difference(busy)
        # Spark may choose any of them next, and to warm a great many would waste their memory.
        if not 0 < len(idle) <= max(len(busy), 2) or (idle <= self._warmed and now < self._expiry):
            return
        self._warmed, self._expiry = idle, now + self._warm.idle_seconds / 2
        free_slots = max((compat.slot_count(self._spark) or 0) - len(busy), len(idle))
        tasks = numbered(self._spark, free_slots)
        self._job = SparkAction(tasks, partial(warm_up, self._warm), "sparktf: warming spares")

    def close(self) -> None:
        if self._job:
            self._job.cancel()
