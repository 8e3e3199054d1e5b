"""Scores columns with a SavedModel that MLflow has loaded, in a process that may lack Spark."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparktf.backends.tensorflow import operation_libraries, runtime_settings
from sparktf.backends.tensorflow.saved import loading
from sparktf.backends.tensorflow.scoring import running
from sparktf.columns.arrays import Columns
from sparktf.model.saved import files
from sparktf.model.signature import Signature


class Scorer:
    def __init__(
        self, directory: Path, signature: Signature, settings: Mapping[str, Any], slice_rows: int
    ) -> None:
        operation_libraries.load(signature.libraries)
        # `serve` holds the model's variables only weakly.
        self._model, serve = loading.load_serving(directory / files.SAVED_MODEL, signature.entry)
        serve = running.for_many_rows(signature, slice_rows, serve)
        self._serve = partial(running.call, serve, runtime_settings.differing(settings))

    def score(self, signature: Signature, columns: Columns) -> list[np.ndarray]:
        return running.score(signature, self._serve, columns)
