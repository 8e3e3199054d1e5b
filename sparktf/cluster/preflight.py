"""Checks that the workers can start, before any data is staged."""

import logging
import time
from collections.abc import Sequence

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparktf._spark import compat, settings
from sparktf._spark.tasks import SparkAction
from sparktf.cluster.protocol import Resources
from sparktf.errors import SparkTFError

_LOG = logging.getLogger("sparktf")
_DYNAMIC_ALLOCATION = "spark.dynamicAllocation.enabled"
_TASK_GPUS = "spark.task.resource.gpu.amount"
_TRIAL_SECONDS = 15


def check_cluster(spark: SparkSession, resources: Resources) -> None:
    compat.check_connect_version(spark)
    if resources.use_gpu and not compat.is_local(spark):
        _check_gpus_are_scheduled(spark)
    if resources.num_workers == 1:
        return
    if allocates_dynamically(spark):
        raise SparkTFError(
            f"num_workers={resources.num_workers} needs a barrier stage, which Spark refuses under "
            f"dynamic allocation. Start the application with {_DYNAMIC_ALLOCATION}=false, or use "
            "num_workers=1."
        )
    wait_for_slots(spark, resources)


def check_gpus_are_distinct(by_rank: Sequence[str]) -> None:
    """NCCL refuses two ranks on one GPU, but only at the first step."""
    for rank, gpu in enumerate(by_rank):
        if by_rank.index(gpu) != rank:
            raise SparkTFError(
                f"Spark gave ranks {by_rank.index(gpu)} and {rank} the same GPU, {gpu}, and each "
                f"needs its own. Start the application with {_TASK_GPUS}=1, or use num_workers=1."
            )


def usable_workers(spark: SparkSession, wanted: int) -> int:
    """The most workers, up to `wanted`, that could start on this cluster now."""
    if allocates_dynamically(spark):
        return 1
    slots = compat.slot_count(spark)
    if slots is None and wanted > 1:
        slots = _slots_found_by_trying(spark, wanted)
    return max(1, min(wanted, slots or 1))


def _slots_found_by_trying(spark: SparkSession, wanted: int) -> int:
    """Spark Connect does not tell its slots, but divides a range among its executors' cores."""
    partitions = spark.range(1 << 16).select(F.spark_partition_id()).distinct().count()
    task_cpus = float(settings.text(spark, "spark.task.cpus") or 1)
    count = min(wanted, int(partitions / task_cpus))
    if count <= 1:
        return 1
    trial = SparkAction(
        spark.range(0, count, 1, count), list, "sparktf: counting slots", barrier=True
    )
    trial.wait(_TRIAL_SECONDS)
    trial.cancel()
    return count if trial.results_so_far() else 1


def wait_for_slots(spark: SparkSession, resources: Resources) -> None:
    wanted = resources.num_workers
    deadline = time.monotonic() + resources.timeout
    announced = None
    while wanted > 1 and (slots := compat.slot_count(spark)) is not None and slots < wanted:
        shortage = (
            f"num_workers={wanted} needs {wanted} task slots at once, and Spark has {slots} "
            f"(spark.task.cpus={settings.text(spark, 'spark.task.cpus') or 1})"
        )
        advice = "Lower num_workers, or give Spark more cores or GPUs."
        if compat.has_fixed_size(spark):
            raise SparkTFError(f"{shortage}. {advice}")
        if time.monotonic() > deadline:
            raise SparkTFError(f"{shortage} after timeout={resources.timeout:g} s. {advice}")
        if slots != announced:
            _LOG.warning("%s. Waiting up to %g s for executors.", shortage, resources.timeout)
            announced = slots
        time.sleep(0.25)


def allocates_dynamically(spark: SparkSession) -> bool:
    # Spark ignores the setting in local mode. Where it is hidden, the launch finds out.
    return settings.flag(spark, _DYNAMIC_ALLOCATION) and not compat.has_fixed_size(spark)


def _check_gpus_are_scheduled(spark: SparkSession) -> None:
    if compat.context_of(spark) and not settings.text(spark, _TASK_GPUS):
        raise SparkTFError(
            "use_gpu=True, but Spark gives its tasks no GPU. Start the application with "
            "spark.executor.resource.gpu.amount and spark.task.resource.gpu.amount=1."
        )
