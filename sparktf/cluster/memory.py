"""Whether Python's processes fit into an executor's container on YARN or Kubernetes.

Where YARN polls, it adds up the resident and the virtual memory of all processes of a container,
counts shared pages once for each, and kills the container if either sum is too high.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import SparkSession

from sparktf._spark import compat, hadoop, settings
from sparktf.errors import SparkTFError

_OVERHEAD = "spark.executor.memoryOverhead"
_NODE = "yarn.nodemanager."
_KILLED = re.compile(
    r"(exceeding|beyond).{0,20} memory limit|OOMKilled|exit (code|status):? 137", re.I
)


class _Use(NamedTuple):
    """The memory that a process takes, in MiB."""

    resident: float
    virtual: float


# The least that any job takes beside the heap: the JVM, and one process of TensorFlow 2.16.
_LEAST = _Use(750, 3600)
# What a fit of a tiny model takes with TensorFlow 2.22 and pyarrow 27, whose processes are larger.
_JVM = _Use(350, 2400)
_WARM_PROCESS = _Use(760, 1900)
_WARM_WORKER = _Use(610, 5400)  # with its task
_COLD_WORKER = _Use(990, 5400)


@dataclass(frozen=True)
class Container:
    """An executor's container and the limits that YARN checks. Sizes are in MiB."""

    size: float
    heap: float
    slots: int
    is_resident_polled: bool = False
    virtual_ratio: float = math.inf  # the limit of virtual memory, as a multiple of the size

    def size_for(self, workers: int, warm: bool) -> float:
        """The size at which these workers fit even when the heap is full."""
        parts = [_JVM, _WARM_PROCESS] if warm else [_JVM]
        parts += [_WARM_WORKER if warm else _COLD_WORKER] * workers
        resident, virtual = (self.heap + sum(each) for each in zip(*parts, strict=True))
        return max(resident, virtual / self.virtual_ratio)


def check_room(spark: SparkSession) -> None:
    """Raises only if YARN is sure to kill an executor that runs TensorFlow."""
    container = _container_of(spark)
    if container is None:
        return
    size, ratio = container.size, container.virtual_ratio
    if container.heap + _LEAST.virtual > size * ratio:
        kind, check, limit, need = "virtual", "vmem", size * ratio, container.heap + _LEAST.virtual
    elif container.is_resident_polled and _LEAST.resident > size:
        kind, check, limit, need = "physical", "pmem", size, _LEAST.resident
    else:
        return
    caches = container.slots * settings.cache_bytes(spark) / 2**20
    enough = container.size_for(container.slots, warm=True) + caches - container.heap
    raise SparkTFError(
        f"YARN kills an executor that takes more than {limit:.0f} MiB of {kind} memory, and with "
        f"TensorFlow it takes at least {need:.0f} MiB. Start the application with "
        f"{_OVERHEAD}={math.ceil(enough / 1024)}g. If the nodes do not check that, whatever this "
        f"host's yarn-site.xml says, set spark.hadoop.{_NODE}{check}-check-enabled=false."
    )


def has_room_for_warm_process(spark: SparkSession, workers: int) -> bool:
    """Whether an executor's container fits a warm process beside its workers.

    Also true where that process saves memory, as it does for several workers in one executor.
    """
    container = _container_of(spark)
    if container is None:
        return True
    workers = min(workers, container.slots)
    cold = container.size_for(workers, warm=False)
    return container.size_for(workers, warm=True) <= max(container.size, cold)


def advice_after(loss: str) -> str:
    """What to add to Spark's reason for the loss of an executor."""
    if not _KILLED.search(loss):
        return ""
    return (
        f"\nThat points to its container's memory limit. Raise {_OVERHEAD}, where Python and "
        f"TensorFlow live, or lower batch_size or {settings.CACHE_SIZE}."
    )


def heap_and_overhead(conf: Callable[[str], str | None]) -> tuple[float, float]:
    """Returns the MiB that YARN or Kubernetes gives an executor for its heap, and beside that."""

    def mebibytes(name: str, default: str) -> float:
        return settings.mebibytes(conf(name) or default) or 0

    heap = mebibytes("spark.executor.memory", "1g")
    factor = conf(f"{_OVERHEAD}Factor") or conf("spark.kubernetes.memoryOverheadFactor") or 0.1
    least = mebibytes("spark.executor.minMemoryOverhead", "384m")
    return heap, mebibytes(_OVERHEAD, "0") or max(int(heap * float(factor)), least)


def _container_of(spark: SparkSession) -> Container | None:
    """Describes an executor's container on YARN or Kubernetes.

    Returns None on other cluster managers, and on Spark Connect.
    """
    context = compat.context_of(spark)
    if context is None or not str(context.master).startswith(("yarn", "k8s:")):
        return None
    conf = context.getConf()

    def mebibytes(name: str, default: str = "0") -> float:
        return settings.mebibytes(conf.get(name, default)) or 0

    heap, overhead = heap_and_overhead(conf.get)
    size = heap + overhead + mebibytes("spark.executor.pyspark.memory")
    if settings.flag(spark, "spark.memory.offHeap.enabled"):
        off_heap = conf.get("spark.memory.offHeap.size", "0")
        size += settings.mebibytes(f"{off_heap}b" if off_heap.isdigit() else off_heap) or 0
    cores, task_cpus = (float(conf.get(f"spark.{x}", "1")) for x in ("executor.cores", "task.cpus"))
    slots = max(1, int(cores / task_cpus))
    if context.master != "yarn":
        return Container(size, heap, slots)

    def is_on(name: str, default: str) -> bool:
        return hadoop.setting(spark, _NODE + name, default).lower() == "true"

    # With strict enforcement YARN leaves the limit to cgroups, even where it has none.
    polls = is_on("container-monitor.enabled", "true") and (
        not is_on("resource.memory.enforced", "true")
        or is_on("elastic-memory-control.enabled", "false")
    )
    ratio = float(hadoop.setting(spark, f"{_NODE}vmem-pmem-ratio", "2.1"))
    step = int(hadoop.setting(spark, "yarn.scheduler.minimum-allocation-mb", "1024")) or 1
    return Container(
        math.ceil(size / step) * step,
        heap,
        slots,
        polls and is_on("pmem-check-enabled", "true"),
        ratio if polls and is_on("vmem-check-enabled", "true") else math.inf,
    )
