"""What happens before a job that trains or evaluates is unpickled: an import, and pinning."""

import pickle
from collections.abc import Callable
from typing import Any

from sparktf import _pickling
from sparktf._imports import import_without
from sparktf.cluster.worker import Worker

# Keras wants these for its scikit-learn wrappers, audio folders and file editor, none of which
# has a use in a worker.
UNUSED_BY_WORKERS = ("sklearn", "scipy.signal", "IPython")


class QuickStart:
    """Wraps a job, so that its worker is pinned to its cores before the job is unpickled.

    A cold worker also imports Keras first, which unpickling would do the slow way.
    """

    def __init__(self, job: Callable[[Worker], Any]) -> None:
        self._job = _pickling.dumps(job, "the job")

    def __call__(self, worker: Worker) -> Any:
        worker.pin_to_cores()
        import_without("keras", UNUSED_BY_WORKERS)
        return pickle.loads(self._job)(worker)
