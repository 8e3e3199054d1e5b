"""Takes in a model that was trained elsewhere: a Keras model, its file, or a SavedModel."""

import os
from typing import Any

from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.saved import foreign
from sparktf.backends.tensorflow.saved.wrapping import Wrapping
from sparktf.backends.trained import PendingModel, Trained
from sparktf.errors import SparkTFError
from sparktf.model.signature import ColumnSpec
from sparktf.store.locating import locate


def wrap(
    model: Any, feature_cols: ColumnSpec, preprocess: Any, output: str | None, key: str | None
) -> tuple[Trained | PendingModel, ColumnSpec]:
    """Returns the wrapped model, and the columns it needs. `key` names a SavedModel's signature."""
    location = locate(os.fspath(model)) if isinstance(model, str | os.PathLike) else None
    if location and foreign.is_saved_model(location):
        if preprocess:
            raise SparkTFError(
                "`preprocess` cannot be added to a SavedModel. Prepare the columns in Spark, "
                "or call the loaded SavedModel within a tf.Module that does it, and save that."
            )
        gpus.hide_from_driver()
        return foreign.wrap(location, key, output, feature_cols), feature_cols
    if key is not None:
        raise SparkTFError("`signature` is for the directory of a SavedModel. Leave it out.")
    return Wrapping.of(model, feature_cols, preprocess, output)
