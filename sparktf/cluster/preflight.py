"""Checks that the workers can start, before any data is staged."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparktf._spark import compat, settings
from sparktf._spark.tasks import SparkAction
from sparktf.cluster import allocation, memory
from sparktf.cluster.protocol import Resources
from sparktf.errors import SparkTFError

_LOG = logging.getLogger("sparktf")
_TASK_GPUS = "spark.task.resource.gpu.amount"
_TRIAL_SECONDS = 15
_EXECUTOR_SECONDS = 10  # about how long a cluster with room takes to start one


def check_cluster(spark: SparkSession, resources: Resources) -> None:
    compat.check_connect_version(spark)
    memory.check_room(spark)
    if resources.use_gpu and not compat.is_local(spark):
        _check_gpus_are_scheduled(spark)
    wait_for_slots(spark, resources, uses_barrier(spark, resources))


def uses_barrier(spark: SparkSession, resources: Resources) -> bool:
    """Whether the tasks form a barrier stage, which takes a fixed number of several workers.

    Spark refuses a barrier stage under dynamic allocation, and starts none in part.
    """
    is_fixed = resources.min_workers is None and not allocation.is_dynamic(spark)
    return resources.num_workers > 1 and is_fixed


def check_gpus_are_distinct(by_rank: Sequence[str]) -> None:
    """Raises if two ranks have the same GPU. NCCL refuses that too, but only at the first step."""
    for rank, gpu in enumerate(by_rank):
        if by_rank.index(gpu) != rank:
            raise SparkTFError(
                f"Spark gave ranks {by_rank.index(gpu)} and {rank} the same GPU, {gpu}, and each "
                f"needs its own. Start the application with {_TASK_GPUS}=1, or use num_workers=1."
            )


def within_reach(spark: SparkSession, resources: Resources) -> Resources:
    """Lowers `num_workers` to what the cluster can give.

    This is for a job that keeps one size, but can do with fewer workers than it asks for.
    """
    wanted, slots = resources.num_workers, allocation.slots_within_reach(spark)
    if allocation.is_dynamic(spark):
        most = max(1, min(wanted, slots or wanted))
        return replace(resources, num_workers=most, min_workers=1, settle_seconds=_EXECUTOR_SECONDS)
    if slots is None and wanted > 1:
        slots = _slots_found_by_trying(spark, wanted)
    return replace(resources, num_workers=max(1, min(wanted, slots or 1)), min_workers=None)


def _slots_found_by_trying(spark: SparkSession, wanted: int) -> int:
    """Estimates the slots, up to `wanted`, and returns 1 unless so many tasks start at once.

    Spark Connect does not tell its slots, but divides a range among its executors' cores.
    """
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


def wait_for_slots(spark: SparkSession, resources: Resources, barrier: bool) -> None:
    """Waits until Spark has slots for the fewest workers allowed, or raises.

    Only a barrier stage waits. Other tasks are submitted, which makes a cluster grow.
    """
    wanted = resources.least_workers
    if wanted == 1:
        return
    name = "min_workers" if resources.min_workers else "num_workers"
    need = f"{name}={wanted} needs {wanted} task slots at once"
    cpus = f"(spark.task.cpus={settings.text(spark, 'spark.task.cpus') or 1})"
    advice = f"Lower {name}, or give Spark more cores or GPUs."
    if (most := allocation.most_slots(spark)) is not None and most < wanted:
        limit = (
            "Spark has" if compat.has_fixed_size(spark) else f"{allocation.MOST_EXECUTORS} allows"
        )
        raise SparkTFError(f"{need}, and {limit} {most} {cpus}. {advice}")
    deadline = time.monotonic() + resources.timeout
    announced = None
    while barrier and (slots := compat.slot_count(spark)) is not None and slots < wanted:
        shortage = f"{need}, and Spark has {slots} {cpus}"
        if time.monotonic() > deadline:
            raise SparkTFError(
                f"{shortage} after timeout={resources.timeout:g} s. {advice} To train on fewer, or "
                "on a cluster that grows only for waiting tasks, set min_workers."
            )
        if slots != announced:
            _LOG.warning("%s. Waiting up to %g s for executors.", shortage, resources.timeout)
            announced = slots
        time.sleep(0.25)


def _check_gpus_are_scheduled(spark: SparkSession) -> None:
    if compat.context_of(spark) and not settings.text(spark, _TASK_GPUS):
        raise SparkTFError(
            "use_gpu=True, but Spark gives its tasks no GPU. Start the application with "
            "spark.executor.resource.gpu.amount and spark.task.resource.gpu.amount=1."
        )
