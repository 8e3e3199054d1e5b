"""Imports TensorFlow in one of Spark's Python workers, with its task's threads and GPU."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from pyspark import TaskContext

from sparktf._backend import check_has_tensorflow
from sparktf._imports import import_without
from sparktf.backends.tensorflow.patches.imports import let_tensorflow_find_keras
from sparktf.cluster.chatter import without_chatter
from sparktf.cluster.environment import (
    GPU_DEFAULTS,
    cpu_defaults,
    default_in_this_process,
    no_gpu_error,
    task_devices,
)
from sparktf.errors import SparkTFError

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_gpu: str | None = None  # what TensorFlow saw when it started in this process


def import_tensorflow(use_gpu: bool, is_local: bool) -> Any:
    global _gpu
    context = TaskContext.get()
    assigned = context.resources().get("gpu") if context else None
    gpu = None
    if use_gpu or assigned:
        addresses, visible = assigned.addresses if assigned else [], os.environ.get(_VISIBLE)
        gpu = task_devices(addresses, visible, local_rank=0 if is_local else None)
    if "tensorflow" not in sys.modules:
        check_has_tensorflow("This model", "Install it on the executors.")
        default_in_this_process(
            TF_CPP_MIN_LOG_LEVEL="3",
            TF_NUM_INTRAOP_THREADS=str(context.cpus() if context else 1),
            TF_NUM_INTEROP_THREADS="1",
            **GPU_DEFAULTS,
            **cpu_defaults(),
        )
        _gpu = gpu
        with _with_visible_gpus(gpu) if gpu else nullcontext(), without_chatter():
            import_without("tensorflow", ["keras"])  # a SavedModel does not need it
            let_tensorflow_find_keras()
            config = sys.modules["tensorflow"].config
            found = config.list_physical_devices("GPU")  # starts CUDA
        if not gpu and found:
            with suppress(RuntimeError):
                config.set_visible_devices([], "GPU")
    tf = sys.modules["tensorflow"]
    if use_gpu and not tf.config.get_visible_devices("GPU"):
        if tf.config.list_physical_devices("GPU"):
            raise SparkTFError(
                "use_gpu=True, but this reused Python worker has already started TensorFlow "
                "without a GPU. Restart the SparkSession, or set spark.python.worker.reuse=false."
            )
        raise no_gpu_error(_gpu or gpu)
    if use_gpu and gpu != _gpu:
        warnings.warn(
            f"Spark assigned GPU {gpu} to this task, but TensorFlow in this reused Python worker "
            "has already chosen its GPU. Give each executor one GPU, or set "
            "spark.python.worker.reuse=false.",
            stacklevel=1,
        )
    return tf


@contextmanager
def _with_visible_gpus(devices: str) -> Iterator[None]:
    """Sets CUDA_VISIBLE_DEVICES for as long as the block lasts.

    CUDA reads the variable once. Later tasks of this process need the executor's own value.
    """
    before = os.environ.get(_VISIBLE)
    os.environ[_VISIBLE] = devices
    try:
        yield
    finally:
        if before is None:
            del os.environ[_VISIBLE]
        else:
            os.environ[_VISIBLE] = before
