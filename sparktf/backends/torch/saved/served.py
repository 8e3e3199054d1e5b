"""Runs a model on PyTorch for MLflow. It is copied into each logged model, and so is sparktf."""

from pathlib import Path
from typing import Any

import numpy as np

from sparktf.backends.torch.scoring.importing import import_keras
from sparktf.columns.failing_rows import RowError
from sparktf.model.saved import files
from sparktf.model.signature import Signature


class Runner:
    row_error = RowError

    def __init__(self, directory: Path, about: dict[str, Any]) -> None:
        import_keras()
        from sparktf.backends.torch.scoring.loaded import Loaded

        self._signature = Signature.from_json(about["signature"])
        self._loaded = Loaded(directory / files.TORCH_MODEL, self._signature, about["settings"])

    def __call__(self, values: list[Any]) -> list[np.ndarray]:
        pairs = zip(self._signature.features, values, strict=True)
        return self._loaded.predict([_rows(x, feed.ragged_rank, feed.dtype) for feed, x in pairs])


def _rows(cells: Any, ragged_rank: int, dtype: str) -> np.ndarray:
    if not ragged_rank:
        return np.asarray(cells, object if dtype == "string" else dtype)
    return np.fromiter((_rows(each, ragged_rank - 1, dtype) for each in cells), object, len(cells))
