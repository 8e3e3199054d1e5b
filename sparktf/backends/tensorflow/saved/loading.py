"""Loads a SavedModel, which a later TensorFlow may have written. Does not need Keras."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from packaging.version import Version
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from sparktf.errors import SparkTFError
from sparktf.model.signature import Entry


def load_serving(directory: Path, entry: Entry | None) -> tuple[Any, Callable[[Any], Any]]:
    """Returns a SavedModel and its serving function, which holds the variables only weakly."""
    model = load_saved_model(directory, entry.tags if entry else None)
    _reseed(model)
    if entry is None:
        return model, model.serve
    function = model.signatures[entry.signature]
    return model, lambda inputs: function(**inputs)


def _reseed(model: Any) -> None:
    """Gives a loaded model's seed generators new random seeds.

    Otherwise Keras's exports, and those of formats 1 and 2, would draw the same numbers in every
    task.
    """
    variables = getattr(model, "variables", ())
    for variable in variables if isinstance(variables, Sequence) else ():
        if "seed_generator_state" in getattr(variable, "name", ""):
            variable.assign([secrets.randbelow(2**31), 0])


def load_saved_model(directory: Path, tags: tuple[str, ...] | None = None) -> Any:
    try:
        return tf.saved_model.load(str(directory), None if tags is None else list(tags))
    except Exception as error:
        saved = SavedModel.FromString((directory / "saved_model.pb").read_bytes())
        writer = saved.meta_graphs[0].meta_info_def.tensorflow_version
        if Version(writer) <= Version(tf.__version__):
            raise
        raise SparkTFError(
            f"TensorFlow {writer} saved this model, and TensorFlow {tf.__version__} cannot load "
            f"it. Upgrade TensorFlow, or fit the model again with this one. {str(error)[:500]}"
        ) from error
