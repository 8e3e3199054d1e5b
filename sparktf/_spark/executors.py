"""What Spark's scheduler knows of the executors. Spark Connect tells none of it."""

from collections.abc import Iterable
from contextlib import suppress

from pyspark.sql import SparkSession

from sparktf._spark import compat


def registered(spark: SparkSession) -> set[str]:
    """Returns the ids of the registered executors. In local mode, Spark would log a warning."""
    context = compat.context_of(spark)
    if context is None or context._jsc is None:
        return set()
    return set(context._jsc.sc().getExecutorIds().mkString(" ").split())


def present_and_leaving(spark: SparkSession, executors: Iterable[str]) -> tuple[set[str], set[str]]:
    """Returns which `executors` are registered, and which of those Spark is decommissioning."""
    context, asked = compat.context_of(spark), set(executors)
    if context is None or not asked or context._jsc is None:
        return set(), set()
    scala = context._jsc.sc()
    known = asked & registered(spark)
    state_of = scala.taskScheduler().getExecutorDecommissionState
    return known, {each for each in known if state_of(each).isDefined()}


def removal_reason(spark: SparkSession, executor: str | None) -> str | None:
    context = compat.context_of(spark)
    if context is not None and executor is not None:
        with suppress(*compat.SPARK_ERRORS):  # Spark keeps only the latest of the dead
            reason = context._jsc.sc().statusStore().executorSummary(executor).removeReason()
            return reason.get() if reason.isDefined() else None
    return None
