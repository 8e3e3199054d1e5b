"""Scores columns with a model that MLflow has loaded, in a process that may lack Spark."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparktf.backends.torch.scoring.importing import import_keras
from sparktf.columns.arrays import Columns
from sparktf.model.saved import files
from sparktf.model.signature import Signature


class Scorer:
    def __init__(
        self, directory: Path, signature: Signature, settings: Mapping[str, Any], slice_rows: int
    ) -> None:
        import_keras()
        from sparktf.backends.torch.scoring.loaded import Loaded

        self._loaded = Loaded(directory / files.TORCH_MODEL, signature, settings)
        self._slice_rows = slice_rows

    def score(self, signature: Signature, columns: Columns) -> list[np.ndarray]:
        return self._loaded.score(signature, columns, self._slice_rows)
