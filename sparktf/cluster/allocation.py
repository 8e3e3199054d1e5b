"""What dynamic allocation means for a launch."""

import math

from pyspark.sql import SparkSession

from sparktf._spark import compat, settings

_PREFIX = "spark.dynamicAllocation."
_ENABLED = _PREFIX + "enabled"
MOST_EXECUTORS = _PREFIX + "maxExecutors"


def is_dynamic(spark: SparkSession) -> bool:
    # Spark ignores the setting in local mode. Where it is hidden, the launch finds out.
    return settings.flag(spark, _ENABLED) and not compat.has_fixed_size(spark)


def most_slots(spark: SparkSession) -> int | None:
    """Returns the most task slots that the application can ever have, or None if unknown."""
    if compat.has_fixed_size(spark):
        return compat.slot_count(spark)
    executors = settings.text(spark, MOST_EXECUTORS)
    cores = settings.text(spark, "spark.executor.cores")
    if not (executors and cores and is_dynamic(spark)):
        return None
    return int(executors) * int(int(cores) / float(settings.text(spark, "spark.task.cpus") or 1))


def slots_within_reach(spark: SparkSession) -> int | None:
    """Returns how many task slots the application has or can grow to, or None if unknown."""
    return most_slots(spark) if is_dynamic(spark) else compat.slot_count(spark)


def tasks_to_ask_for(spark: SparkSession, workers: int) -> int:
    """Returns how many tasks to submit so that Spark requests executors for all `workers`.

    Spark can be set to request executors for only a part of the waiting tasks.
    """
    if workers == 1 or not is_dynamic(spark):
        return workers
    ratio = float(settings.text(spark, _PREFIX + "executorAllocationRatio") or 1)
    return math.ceil(workers / ratio)


def release_seconds(spark: SparkSession) -> float:
    """Returns how long Spark keeps an idle executor before another application can have it."""
    if compat.has_fixed_size(spark) or not settings.may_be_on(spark, _ENABLED):
        return 0
    return settings.duration(spark, _PREFIX + "executorIdleTimeout", default=60)
