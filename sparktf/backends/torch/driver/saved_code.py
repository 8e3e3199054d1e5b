"""Saves and restores an estimator's model, `preprocess` and callbacks, as one snapshot."""

from typing import Any

from sparktf.backends.torch import keras_internals
from sparktf.backends.torch.saved.trained_model import TrainedModel
from sparktf.backends.torch.snapshot import Snapshot
from sparktf.ml.persistence import Reader
from sparktf.model.locking import lock

_CODE = "code.pkl"


def parts(model: Any, preprocess: Any, callbacks: list[Any]) -> dict[str, Any]:
    """Returns the content of the file that holds these objects, by the file's name.

    A trained `model` is left out, since it has files of its own.
    """
    objects = None if isinstance(model, TrainedModel) else model, preprocess, callbacks
    with lock:
        snapshot = Snapshot.of(objects, "`model`, `preprocess` or `callbacks`")
    return {_CODE: snapshot.path.read_bytes()}


def restore(reader: Reader, trained: TrainedModel | None) -> tuple[Any, Any, list[Any]]:
    snapshot = reader.load_pickles(_CODE, Snapshot.from_bytes)
    model, preprocess, callbacks = snapshot.load(keras_internals.keras_device())
    return model, preprocess, callbacks
