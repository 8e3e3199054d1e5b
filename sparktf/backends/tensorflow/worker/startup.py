"""What happens before a job that trains or evaluates is unpickled: the imports, and pinning."""

import pickle
from collections.abc import Callable
from importlib import import_module
from typing import Any

from sparktf import _pickling
from sparktf._imports import import_without
from sparktf.cluster.worker import Worker

# Keras wants these for its scikit-learn wrappers, audio folders and file editor, none of which
# has a use in a worker.
_UNUSED_BY_WORKERS = ("sklearn", "scipy.signal", "IPython")
PRELOAD = f"{__name__}:preload"


def preload() -> None:
    """For the warm process."""
    import_without("keras", _UNUSED_BY_WORKERS)
    import_module("sparktf.backends.tensorflow.worker.jobs")
    import_module("pandas")  # pyarrow imports it when it first makes a NumPy array

    from sparktf.backends.tensorflow.internals import check_tensorflow_has_not_started

    check_tensorflow_has_not_started()


class QuickStart:
    """Pins the worker. A cold one imports Keras before unpickling would do it the slow way."""

    def __init__(self, job: Callable[[Worker], Any]) -> None:
        self._job = _pickling.dumps(job, "the job")

    def __call__(self, worker: Worker) -> Any:
        worker.pin_to_cores()
        import_without("keras", _UNUSED_BY_WORKERS)
        return pickle.loads(self._job)(worker)
