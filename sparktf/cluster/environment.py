"""What a worker process starts with: its variables, its GPUs and a directory."""

import functools
import os
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from sparktf import _store_access
from sparktf.errors import SparkTFError

# CUDA would number the GPUs by their speed, where nvidia-smi and so Spark go by their slots.
GPU_DEFAULTS = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
_not_inherited: set[str] = set()


def default_in_this_process(**variables: str) -> None:
    """Sets the variables that are unset, without passing them on to later workers.

    Spark reuses this process, perhaps to start a worker that needs other values.
    """
    for name in variables.keys() - os.environ.keys():
        os.environ[name] = variables[name]
        _not_inherited.add(name)


@functools.cache
def cpu_defaults() -> dict[str, str]:
    """Turns oneDNN on wherever it has AVX2. TensorFlow does so only for the newest processors."""
    try:
        has_avx2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return {}
    return {"TF_ENABLE_ONEDNN_OPTS": "1"} if has_avx2 else {}


def variables_at_start() -> dict[str, str]:
    """Returns the variables that Spark started this process with. Empty except on Linux."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def library_environment(
    inherited: Mapping[str, str], driver_path: Sequence[str], cpus: int
) -> dict[str, str]:
    """Returns the variables that all of an executor's workers have in common.

    Libraries read them as they are imported.
    """
    threads = str(cpus)
    environment = {
        "TF_CPP_MIN_LOG_LEVEL": "2",
        # TensorFlow otherwise starts a thread for every core of the host, in every worker.
        "TF_NUM_INTRAOP_THREADS": threads,
        "TF_NUM_INTEROP_THREADS": str(min(cpus, 2)),
        **GPU_DEFAULTS,
        **cpu_defaults(),
        **{name: value for name, value in inherited.items() if name not in _not_inherited},
        "OMP_NUM_THREADS": threads,
        "KERAS_BACKEND": "tensorflow",
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(filter(None, [*sys.path, *driver_path]))),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        "CUDA_VISIBLE_DEVICES": "-1",
    }
    environment.pop("TF_CONFIG", None)
    return environment


def worker_environment(
    inherited: Mapping[str, str], driver_path: Sequence[str], cpus: int, gpu: str | None
) -> dict[str, str]:
    environment = library_environment(inherited, driver_path, cpus) | _store_access.for_child()
    return environment if gpu is None else environment | {"CUDA_VISIBLE_DEVICES": gpu}


def scratch_directory() -> tempfile.TemporaryDirectory[str]:
    """Makes a temporary directory within Spark's local directories.

    Spark clears those even when a task is killed.
    """
    parent = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    return tempfile.TemporaryDirectory(prefix="sparktf-", dir=parent, ignore_cleanup_errors=True)


def task_devices(
    assigned: Sequence[str], visible: str | None, count: int = 1, local_rank: int | None = None
) -> str:
    """The CUDA_VISIBLE_DEVICES value for `count` of the GPUs that Spark assigned to a task.

    Spark assigns none in local mode, so there the ranks take the machine's GPUs in order.
    """
    devices = [device.strip() for device in (visible or "").split(",") if device.strip()]
    if not assigned and local_rank is not None:
        first, end = local_rank * count, (local_rank + 1) * count
        if visible is None:
            return ",".join(map(str, range(first, end)))
        if len(devices) < end:
            raise SparkTFError(
                f"use_gpu=True needs at least {end} GPUs, and CUDA_VISIBLE_DEVICES={visible} "
                f"shows {len(devices)}. Show more, or lower num_workers."
            )
        return ",".join(devices[first:end])
    if len(assigned) < count:
        raise SparkTFError(
            f"use_gpu=True, but Spark assigned {len(assigned) or 'no'} GPU to this task. Start the "
            "application with spark.executor.resource.gpu.amount and "
            f"spark.task.resource.gpu.amount={count}."
        )
    return ",".join(_device(address, devices) for address in assigned[:count])


def no_gpu_error(
    devices: str | None, library: str = "TensorFlow", with_cuda: str = "its and-cuda extra"
) -> SparkTFError:
    return SparkTFError(
        f"use_gpu=True, but {library} finds no GPU on {socket.gethostname()} with "
        f"CUDA_VISIBLE_DEVICES={devices}. Check the NVIDIA driver, and install {library} with "
        f"{with_cuda} on the executors."
    )


def _device(address: str, devices: list[str]) -> str:
    # Discovery scripts report positions among the visible devices, physical ids or UUIDs.
    if address not in devices and address.isdigit() and int(address) < len(devices):
        return devices[int(address)]
    return address
