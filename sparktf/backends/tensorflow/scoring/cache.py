"""The models that one of Spark's Python workers has loaded."""

import gc
import io
import os
import sys
import tempfile
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pyspark import TaskContext

from sparktf._backend import check_has_tensorflow
from sparktf._imports import import_without
from sparktf.backends.tensorflow.patches.imports import let_tensorflow_find_keras
from sparktf.backends.tensorflow.scoring.errors import may_be_a_rows_fault, reason_for
from sparktf.cluster.environment import (
    GPU_DEFAULTS,
    cpu_defaults,
    default_in_this_process,
    no_gpu_error,
    scratch_directory,
    task_devices,
)
from sparktf.cluster.process import is_chatter
from sparktf.columns.failing_rows import RowError
from sparktf.errors import SparkTFError
from sparktf.model.saved import files
from sparktf.model.signature import Signature

Serve = Callable[[Any], Any]


class _Loaded(NamedTuple):
    serve: Serve
    model: Any  # `serve` holds its variables only weakly
    size: int  # of its files


_MOST_MODELS = 4
_MOST_BYTES = 256 << 20
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_gpu: str | None = None  # what TensorFlow saw when it started in this process
_loaded: OrderedDict[tuple[str, bool], _Loaded] = OrderedDict()


def load(
    model_id: str,
    fetch: Callable[[], bytes],
    adapt: Callable[[Serve], Serve],
    use_gpu: bool,
    is_local: bool,
    signature: Signature,
    settings: Mapping[str, Any] | None = None,
) -> Serve:
    """The model's `serve` function after `adapt`. `fetch` gives the packed SavedModel.

    It runs under `settings`, which Spark's other tasks in this process do not get.
    """
    key = model_id, use_gpu
    tf = _import_tensorflow(use_gpu, is_local)
    device = "/GPU:0" if use_gpu else "/CPU:0"
    from sparktf.backends.tensorflow import operation_libraries, runtime_settings
    from sparktf.backends.tensorflow.saved import loading

    if key not in _loaded:
        operation_libraries.load(signature.libraries)
        packed = fetch()
        _make_room(len(packed))
        directory = scratch_directory()
        files.unpack(io.BytesIO(packed), Path(directory.name))
        with tf.device(device):
            model, plain = loading.load_serving(Path(directory.name), signature.entry)
            _loaded[key] = _Loaded(adapt(plain), model, len(packed))
        # Its assets stay while it does, which for a task that uses it is beyond its time here.
        weakref.finalize(model, directory.cleanup)
    _loaded.move_to_end(key)
    loaded, changed = _loaded[key], runtime_settings.differing(settings or {})

    def serve(inputs: Any) -> Any:
        try:
            with tf.device(device), runtime_settings.in_force(changed):
                return loaded.serve(inputs)
        except Exception as error:
            if may_be_a_rows_fault(error):
                raise RowError(reason_for(error)) from error
            raise

    return serve


def _make_room(size: int) -> None:
    """The model that comes is kept, however large it is."""
    count = len(_loaded)
    while _loaded and (
        len(_loaded) >= _MOST_MODELS or size + sum(m.size for m in _loaded.values()) > _MOST_BYTES
    ):
        _loaded.popitem(last=False)
    if len(_loaded) < count:
        gc.collect()  # a loaded model refers to itself


def _import_tensorflow(use_gpu: bool, is_local: bool) -> Any:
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
        with _showing(gpu) if gpu else nullcontext(), _without_native_chatter():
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
def _without_native_chatter() -> Iterator[None]:
    """TensorFlow's first lines ignore its log level, and in local mode they reach the user."""
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.writelines(each for each in held if not is_chatter(each.decode(errors="replace")))


@contextmanager
def _showing(devices: str) -> Iterator[None]:
    """CUDA reads the variable once. Later tasks of this process need the executor's own value."""
    before = os.environ.get(_VISIBLE)
    os.environ[_VISIBLE] = devices
    try:
        yield
    finally:
        if before is None:
            del os.environ[_VISIBLE]
        else:
            os.environ[_VISIBLE] = before
