"""Sessions and jobs, alike on every version of Spark and on Spark Connect.

Only this package reaches into the JVM. pyspark-client has neither py4j nor SparkContext, so neither
is imported before it is known to exist.
"""

import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyspark
from pyspark import InheritableThread
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparktf._spark import settings
from sparktf.errors import SparkTFError

if TYPE_CHECKING:
    from pyspark import SparkContext

HAS_JVM = hasattr(pyspark, "SparkContext")
SPARK_ERRORS: tuple[type[Exception], ...] = (PySparkException,)
if HAS_JVM:
    from py4j.protocol import Py4JJavaError

    SPARK_ERRORS += (Py4JJavaError,)


def context_of(spark: SparkSession) -> "SparkContext | None":
    """The SparkContext, which Spark Connect does not have."""
    return spark.sparkContext if hasattr(spark, "_sc") else None


def check_connect_version(spark: SparkSession) -> None:
    """Raises for a Spark Connect client or server before Spark 4.

    Spark 3.5's Connect has no Spark ML, and a thread cannot share its session's tags.
    """
    if not type(spark).__module__.startswith("pyspark.sql.connect"):
        return
    is_old_client = pyspark.__version__.startswith("3.")
    if is_old_client or version(spark) < (4, 0):
        old = f"client is {pyspark.__version__}" if is_old_client else f"server is {spark.version}"
        raise SparkTFError(
            f"Through Spark Connect sparktf needs Spark 4 or later, and this {old}. Upgrade it, or "
            "use a classic session: spark-submit, or on Databricks the dedicated access mode."
        )


def is_local(spark: SparkSession) -> bool:
    """Whether every task runs on the driver's machine."""
    context = context_of(spark)
    return context is not None and str(context.master).startswith("local")


def driver_path(spark: SparkSession) -> tuple[str, ...]:
    """Where the driver finds modules. Empty unless the tasks run on its machine."""
    return tuple(map(os.path.abspath, sys.path)) if is_local(spark) else ()


def has_fixed_size(spark: SparkSession) -> bool:
    """Whether no executor can ever join."""
    context = context_of(spark)
    return context is not None and context._jsc.sc().isLocal()


def slot_count(spark: SparkSession) -> int | None:
    """How many tasks can run at once, counting task CPUs and GPUs. None if Spark cannot say."""
    context = context_of(spark)
    if context is None:
        return None
    scala = context._jsc.sc()
    return scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile())


def executor_count(spark: SparkSession) -> int | None:
    """Returns how many executors have joined so far, or None if Spark cannot say."""
    context = context_of(spark)
    return None if context is None else context._jsc.sc().getExecutorIds().size()


def start_tagged(
    spark: SparkSession, tag: str, description: str, action: Callable[[], None]
) -> None:
    """Runs Spark actions in a thread that keeps the caller's job group, so either can cancel."""
    context = context_of(spark)

    def run() -> None:
        if context is None:
            spark.addTag(tag)
        else:
            context.addJobTag(tag)
            context.setJobDescription(description)
        action()

    thread = InheritableThread(run, **({"session": spark} if context is None else {}))
    thread.daemon = True
    thread.start()


def cancel_tagged(spark: SparkSession, tag: str) -> None:
    context = context_of(spark)
    if context is None:
        spark.interruptTag(tag)
    else:
        context.cancelJobsWithTag(tag)


def ml_handle(spark: SparkSession) -> Any:
    """What the functions of `pyspark.ml.util` take to read and write metadata."""
    return spark if version(spark) >= (4, 0) else spark.sparkContext


def jvm_is_running() -> bool:
    return HAS_JVM and pyspark.SparkContext._gateway is not None


def context_is_running() -> bool:
    return HAS_JVM and pyspark.SparkContext._active_spark_context is not None


def jvm_variable(name: str) -> str | None:
    """An environment variable as it was when the running JVM started."""
    jvm: Any = pyspark.SparkContext._jvm
    return jvm.System.getenv(name)


def clear_jvm_properties(names: list[str]) -> None:
    """Removes these system properties from the JVM, if it is running.

    Confs given when the JVM starts become system properties, which later sessions inherit.
    """
    if not jvm_is_running():
        return
    jvm: Any = pyspark.SparkContext._jvm
    for name in names:
        jvm.System.clearProperty(name)


def all_confs(spark: SparkSession) -> dict[str, str]:
    """Returns all Spark confs, as far as the session shows them."""
    context = context_of(spark)
    return dict(context.getConf().getAll()) if context else settings.all_visible(spark)


def remove_on_connect(path: str) -> None:
    """Has the Spark Connect server remove a path.

    MLWriter's own way to overwrite needs a JVM in the client.
    """
    from pyspark.ml.connect.readwrite import RemoteMLWriter

    RemoteMLWriter.handleOverwrite(path, True)


def version(spark: SparkSession) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", spark.version)[:2]))
