"""A trained model's `preprocess`, for a process that does not have the function."""

import io
import tempfile
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from sparktf.backends.tensorflow.saved import loading
from sparktf.model.saved import files


class SavedPreprocess:
    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedPreprocess, (self._packed,)

    def __call__(self, columns: dict[str, Any], training: bool = False) -> Any:
        augments = training and hasattr(self.loaded, "augment")
        return (self.loaded.augment if augments else self.loaded.serve)(columns)

    @cached_property
    def loaded(self) -> Any:
        directory = tempfile.TemporaryDirectory(prefix="sparktf-")
        weakref.finalize(self, directory.cleanup)
        files.unpack(io.BytesIO(self._packed), Path(directory.name))
        # A new thread is outside the graph and the scopes of the trace that first calls it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(loading.load_saved_model, Path(directory.name)).result()
