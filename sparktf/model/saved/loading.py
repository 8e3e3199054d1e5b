"""Loads a SavedModel, which a later TensorFlow may have written. Does not need Keras."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from packaging.version import Version
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from sparktf.errors import SparkTFError


def load_saved_model(directory: Path) -> Any:
    try:
        return tf.saved_model.load(str(directory))
    except Exception as error:
        saved = SavedModel.FromString((directory / "saved_model.pb").read_bytes())
        writer = saved.meta_graphs[0].meta_info_def.tensorflow_version
        if Version(writer) <= Version(tf.__version__):
            raise
        raise SparkTFError(
            f"TensorFlow {writer} saved this model, and TensorFlow {tf.__version__} cannot load "
            f"it. Upgrade TensorFlow, or fit the model again with this one. {str(error)[:500]}"
        ) from error
