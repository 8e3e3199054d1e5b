"""The imports of a warm process."""

from importlib import import_module

from sparktf._imports import import_without
from sparktf.backends.quick_start import UNUSED_BY_WORKERS

PRELOAD = f"{__name__}:preload"
VARIABLES = (("KERAS_BACKEND", "torch"),)


def preload() -> None:
    import_without("keras", UNUSED_BY_WORKERS)
    import_module("sparktf.backends.torch.worker.jobs")
    import_module("pandas")  # pyarrow imports it when it first makes a NumPy array


def preload_for(use_gpu: bool) -> str | None:
    """Returns the name of the function that a warm process runs first, or None for a GPU.

    Keras chooses its device as it is imported, and CUDA does not survive a fork.
    """
    return None if use_gpu else PRELOAD
