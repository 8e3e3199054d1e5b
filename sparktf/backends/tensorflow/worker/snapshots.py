"""Puts variables back as they were, without holding a large model in memory twice."""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_IN_MEMORY_BYTES = 64 << 20


@contextmanager
def snapshot(variables: Sequence[Any]) -> Iterator[Callable[[], None]]:
    """Saves the variables' values, and yields a function that restores them.

    They are also restored when the block ends.
    """
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        for variable in variables:
            pickle.dump(np.asarray(variable.numpy()), file, pickle.HIGHEST_PROTOCOL)

        def restore() -> None:
            file.seek(0)
            for variable in variables:
                variable.assign(pickle.load(file))

        try:
            yield restore
        finally:
            restore()
