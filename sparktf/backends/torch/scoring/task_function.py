"""A Python function of a model's columns, for a pass over staged rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparktf.backends.torch.scoring.scorer import prepare_process
from sparktf.columns.arrays import Columns
from sparktf.model.signature import Signature


@dataclass(frozen=True)
class TaskFunction:
    """A function of a model's columns that loads itself in a task. See `passes.BatchFunction`.

    Unpickling it does not import Keras, whose backend is not set yet.
    """

    fetch: Callable[[], bytes]  # gives a Snapshot of a function of the feeds' values
    signature: Signature

    @cached_property
    def _function(self) -> Any:
        prepare_process()
        from sparktf.backends.torch.snapshot import Snapshot

        return Snapshot.from_bytes(self.fetch()).load()

    def __call__(self, columns: Columns) -> Any:
        function = self._function
        import keras

        from sparktf.backends.torch import arrays

        with keras.device("cpu"):
            return function(arrays.converted(self.signature, columns))
