"""Scores columns with a model on PyTorch, in one of Spark's Python workers."""

import io
import os
import sys
import weakref
from collections import OrderedDict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pyspark import TaskContext

from sparktf.backends.base import Score, SentModel
from sparktf.backends.torch.scoring.importing import import_keras
from sparktf.cluster.environment import (
    GPU_DEFAULTS,
    default_in_this_process,
    no_gpu_error,
    scratch_directory,
    task_devices,
)
from sparktf.model.saved import files
from sparktf.model.signature import Signature

if TYPE_CHECKING:
    from sparktf.backends.torch.scoring.loaded import Loaded

_MOST_MODELS = 2  # Spark reuses a worker, and a Pipeline may have several
_loaded: OrderedDict[tuple[str, str], "Loaded"] = OrderedDict()


def load(sent: SentModel, signature: Signature, slice_rows: int) -> Score:
    prepare_process()
    from sparktf.backends.torch.scoring.loaded import Loaded

    device = _gpu(sent.is_local) if sent.use_gpu else "cpu"
    key = sent.model_id, device
    if key not in _loaded:
        if len(_loaded) >= _MOST_MODELS:
            _loaded.popitem(last=False)
        directory = scratch_directory()
        files.unpack(io.BytesIO(sent.fetch()), Path(directory.name))
        _loaded[key] = Loaded(Path(directory.name), signature, sent.settings, device)
        weakref.finalize(_loaded[key], directory.cleanup)
    _loaded.move_to_end(key)
    return partial(_loaded[key].score, signature, slice_rows=slice_rows)


def prepare_process() -> None:
    context = TaskContext.get()
    threads = str(context.cpus() if context else 1)
    default_in_this_process(OMP_NUM_THREADS=threads, RAYON_NUM_THREADS=threads, **GPU_DEFAULTS)
    import_keras()


def _gpu(is_local: bool) -> str:
    """Returns the name of the CUDA device that this task is to use.

    The process sees all of its executor's GPUs, so each task can use its own.
    """
    context, visible = TaskContext.get(), os.environ.get("CUDA_VISIBLE_DEVICES")
    assigned = context.resources().get("gpu") if context else None
    addresses = assigned.addresses if assigned else []
    name = task_devices(addresses, visible, local_rank=0 if is_local else None)
    if not sys.modules["torch"].cuda.is_available():
        raise no_gpu_error(visible, "PyTorch", "CUDA")
    listed = [each.strip() for each in (visible or "").split(",")]
    return f"cuda:{listed.index(name) if name in listed else name}"
