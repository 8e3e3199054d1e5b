"""The models that one of Spark's Python workers has loaded. Import it after `import_tensorflow`."""

import gc
import io
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from sparktf.backends.tensorflow import operation_libraries, runtime_settings
from sparktf.backends.tensorflow.saved import loading
from sparktf.backends.tensorflow.scoring import running
from sparktf.backends.tensorflow.scoring.running import Serve
from sparktf.cluster.environment import scratch_directory
from sparktf.model.saved import files
from sparktf.model.signature import Signature


class _Loaded(NamedTuple):
    serve: Serve
    model: Any  # `serve` holds its variables only weakly
    size: int  # of its files


_MOST_MODELS = 4
_MOST_BYTES = 256 << 20
_loaded: OrderedDict[tuple[str, bool], _Loaded] = OrderedDict()


def load(
    model_id: str,
    fetch: Callable[[], bytes],
    adapt: Callable[[Serve], Serve],
    use_gpu: bool,
    signature: Signature,
    settings: Mapping[str, Any] | None = None,
) -> Serve:
    """Returns the model's `serve` function after `adapt`.

    `fetch` gives the packed SavedModel. It runs under `settings`, which Spark's other tasks in this
    process do not get.
    """
    key, device = (model_id, use_gpu), "/GPU:0" if use_gpu else "/CPU:0"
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
        with tf.device(device):
            return running.call(loaded.serve, changed, inputs)

    return serve


def _make_room(size: int) -> None:
    """Drops the least recently used models until a new one of `size` bytes fits.

    The new model is kept, however large it is.
    """
    count = len(_loaded)
    while _loaded and (
        len(_loaded) >= _MOST_MODELS or size + sum(m.size for m in _loaded.values()) > _MOST_BYTES
    ):
        _loaded.popitem(last=False)
    if len(_loaded) < count:
        gc.collect()  # a loaded model refers to itself
