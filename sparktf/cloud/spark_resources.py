"""Turns a MachineConfig into Spark confs, and checks a session's task slots against one."""

import logging
import math
import os

from pyspark.sql import SparkSession

from sparktf._spark import compat, settings
from sparktf.cloud.configs import MachineConfig
from sparktf.cluster.memory import heap_and_overhead
from sparktf.errors import SparkTFError

_LOG = logging.getLogger("sparktf")
_TASK_GPUS = "spark.task.resource.gpu.amount"
_OVERHEAD = "spark.executor.memoryOverhead"


def requested_conf(machine: MachineConfig | None, count: int) -> dict[str, str]:
    """Returns confs for one executor for each replica, with one task slot that fills it."""
    conf = {"spark.dynamicAllocation.enabled": "false", "spark.executor.instances": str(count)}
    if machine is None:
        return conf
    conf["spark.executor.cores"] = conf["spark.task.cpus"] = str(machine.cpu_cores)
    conf["spark.cores.max"] = str(count * machine.cpu_cores)  # a standalone master's unit
    # The replica is a Python process, so its memory is outside the executor's heap.
    conf[_OVERHEAD] = f"{math.ceil(machine.memory * 1024)}m"
    if machine.accelerator_count:
        gpus = str(machine.accelerator_count)
        conf["spark.executor.resource.gpu.amount"] = conf[_TASK_GPUS] = gpus
    return conf


def task_gpus(spark: SparkSession) -> int:
    return math.ceil(float(settings.text(spark, _TASK_GPUS) or 0))


def check_slots(spark: SparkSession, machine: MachineConfig, count: int) -> None:
    cpus = int(float(settings.text(spark, "spark.task.cpus") or 1))
    is_local = compat.has_fixed_size(spark)
    memory = _memory_for_python(spark, cpus, count)
    offers = [
        ("CPU cores", machine.cpu_cores, cpus),
        ("GB of memory", machine.memory, math.inf if memory is None else memory),
        ("GPUs", machine.accelerator_count, 0 if is_local else task_gpus(spark)),
    ]
    short = [f"{want:g} {what} (it has {has:.3g})" for what, want, has in offers if has < want]
    if short:
        needed = ", ".join(
            f"{key}={value}" for key, value in requested_conf(machine, count).items()
        )
        raise SparkTFError(
            f"A task slot of this Spark application cannot give a replica {' or '.join(short)}. "
            f"Ask for less, leave the machine configs at 'auto', or use a cluster with {needed}."
        )
    if machine.accelerator_count:
        _LOG.warning(
            "Spark counts GPUs but cannot choose their model: the job gets those the executors "
            "have, which may not be %s.",
            machine.accelerator_type.name,
        )


def _memory_for_python(spark: SparkSession, task_cpus: int, count: int) -> float | None:
    """Returns the GB of memory that each replica can use.

    Returns None where Spark neither reserves nor limits it.
    """
    if compat.is_local(spark):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30 / count
    if not (settings.text(spark, "spark.master") or "").startswith(("yarn", "k8s")):
        return None
    _, outside_heap = heap_and_overhead(lambda name: settings.text(spark, name))
    slots = int(settings.text(spark, "spark.executor.cores") or 1) // task_cpus
    return outside_heap / 1024 / max(1, min(slots, count))
