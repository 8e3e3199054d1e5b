"""What a worker process does for `run` and `run_tensorflow_script`."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sparktf.cluster.worker import Worker
from sparktf.scripts.main_module import run_as_main
from sparktf.store.sealed import SealedFile

PRELOAD = f"{__name__}:preload"


def preload() -> None:
    """For the warm process. Users' code may want any part of Keras, so nothing is left out."""
    import_module("sparktf.scripts.shared_sums")

    from sparktf.model.keras_internals import check_tensorflow_has_not_started

    check_tensorflow_has_not_started()


@contextmanager
def joined(worker: Worker) -> Iterator[None]:
    """Sets TF_CONFIG for the user's code, and tells the cluster's failures from the user's."""
    from sparktf.collectives.failures import recognising_cluster_failures
    from sparktf.model.patches.strategies import let_keras_use_several_workers
    from sparktf.scripts.shared_sums import sum_in_shared_memory

    let_keras_use_several_workers()
    if worker.may_share_memory:
        sum_in_shared_memory(worker)
    worker.join_for_strategy()
    with recognising_cluster_failures(worker.size):
        yield


@dataclass(frozen=True)
class FunctionJob:
    call: bytes  # unpickled late: a default argument may run TensorFlow, which needs TF_CONFIG

    def __call__(self, worker: Worker) -> Any:
        with joined(worker):
            function: Callable[..., Any]
            function, args, kwargs = pickle.loads(self.call)
            return function(*args, **kwargs)


@dataclass(frozen=True)
class ScriptJob:
    name: str
    source: str
    arguments: tuple[str, ...]
    data: dict[str, SealedFile]

    def __call__(self, worker: Worker) -> None:
        file = worker.scratch / "script" / self.name
        file.parent.mkdir()
        file.write_text(self.source, encoding="utf-8")
        names = {name: pickle.loads(value.read()) for name, value in self.data.items()}
        with joined(worker):
            run_as_main(file, [(str(file), self.source)], self.arguments, names)
