"""The imports of a warm process."""

from importlib import import_module

from sparktf._imports import import_without
from sparktf.backends.quick_start import UNUSED_BY_WORKERS

PRELOAD = f"{__name__}:preload"


def preload() -> None:
    """Imports what a job needs into the warm process, and raises if that starts TensorFlow."""
    import_without("keras", UNUSED_BY_WORKERS)
    import_module("sparktf.backends.tensorflow.worker.jobs")
    import_module("pandas")  # pyarrow imports it when it first makes a NumPy array

    from sparktf.backends.tensorflow.internals import check_tensorflow_has_not_started

    check_tensorflow_has_not_started()
