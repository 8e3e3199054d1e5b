"""Puts variables back as they were, without holding a large model in memory twice."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_IN_MEMORY_BYTES = 64 << 20


@contextmanager
def snapshot(variables: Sequence[Any]) -> Iterator[None]:
    """Restores the values that the variables have now, when the `with` block ends."""
    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        for variable in variables:
            pickle.dump(np.asarray(variable.numpy()), file, pickle.HIGHEST_PROTOCOL)
        try:
            yield
        finally:
            file.seek(0)
            for variable in variables:
                variable.assign(pickle.load(file))
