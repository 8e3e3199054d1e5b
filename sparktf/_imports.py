"""Shortens the import of TensorFlow and Keras, which is most of a worker's start-up."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module


def import_without(name: str, optional: Sequence[str]) -> None:
    """Imports `name` as if the `optional` modules were not installed.

    Other code can still import them later.
    """
    hidden = [each for each in optional if each not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    collecting = gc.isenabled()
    gc.disable()  # imports make many objects and no garbage
    try:
        import_module(name)
    finally:
        for each in hidden:
            del sys.modules[each]
        if collecting:
            gc.freeze()
            gc.enable()
