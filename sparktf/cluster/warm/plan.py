"""The driver's decision to use warm workers, in the form that tasks take to the executors."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from pyspark import TaskContext
from pyspark.sql import SparkSession

from sparktf._spark import compat, settings
from sparktf.cluster import memory
from sparktf.cluster.environment import library_environment, variables_at_start
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.client import NotWarmError, WarmProcess

_LOG = logging.getLogger("sparktf")


@dataclass(frozen=True)
class WarmPlan:
    preload: str  # "module:function". It imports what workers need, and raises if they cannot fork
    idle_seconds: float
    threads: int | None
    driver_path: tuple[str, ...]
    variables: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(
        cls, spark: SparkSession, resources: Resources, preload: str | None
    ) -> "WarmPlan | None":
        seconds = settings.seconds(spark, settings.WARM_SECONDS, default=600)
        if not (seconds and preload):
            return None
        if not memory.has_room_for_warm_process(spark, resources.num_workers):
            _LOG.info("spark.executor.memoryOverhead leaves no room for a warm process.")
            return None
        return cls(
            preload, seconds, resources.threads, compat.driver_path(spark), resources.variables
        )

    def process(self) -> WarmProcess:
        """In a task: returns a handle for the warm process of its executor, without starting it."""
        context = TaskContext.get()
        assert context is not None
        # Not the present variables: they differ with what earlier tasks did in this process.
        environment = library_environment(
            variables_at_start(), self.driver_path, self.threads or context.cpus()
        )
        environment.update(self.variables)
        return WarmProcess(self.preload, self.idle_seconds, environment)

    def start(self) -> None:
        """Starts the warm process of this task's executor, if it can.

        Call it in a task that comes before the launch, so that the imports overlap with its work.
        """
        with suppress(NotWarmError):
            self.process().connect()[0].close()
