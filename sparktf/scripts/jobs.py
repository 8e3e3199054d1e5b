"""What a worker process does for `run` and `run_tensorflow_script`."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from sparktf.cluster import strategy_setup
from sparktf.cluster.addresses import host_and_port
from sparktf.cluster.guard.port import GuardedPort, GuardError
from sparktf.cluster.worker import Worker
from sparktf.errors import SparkTFError
from sparktf.scripts.main_module import run_as_main
from sparktf.store.sealed import SealedFile

PRELOAD = f"{__name__}:preload"
_OPT_IN = (
    "Or, if only trusted users can reach the executors, set "
    "spark.sparktf.allowUnauthenticatedPort=true."
)


def preload() -> None:
    """Imports what a script's worker needs, in the warm process.

    Users' code may want any part of Keras, so nothing is left out.
    """
    import_module("sparktf.scripts.shared_sums")

    from sparktf.backends.tensorflow.internals import check_tensorflow_has_not_started

    check_tensorflow_has_not_started()


@contextmanager
def joined(worker: Worker, has_cluster: bool = True) -> Iterator[None]:
    """Sets TF_CONFIG for the user's code, and tells the cluster's failures from the user's."""
    from sparktf.backends.tensorflow.collectives.failures import recognising_cluster_failures
    from sparktf.backends.tensorflow.patches import strategies
    from sparktf.scripts.shared_sums import sum_in_shared_memory

    strategies.let_keras_use_several_workers()
    if worker.may_share_memory:
        sum_in_shared_memory(worker)
    if worker.use_gpu and not (worker.is_on_one_machine or worker.resources.allows_open_port):
        strategies.refuse_nccl(
            "NCCL between machines has no authentication or encryption. Leave the strategy's "
            f"implementation at AUTO. {_OPT_IN}"
        )
    if has_cluster:
        addresses = worker.join()
        strategy_setup.prepare(worker, addresses, _guarded_port(worker, addresses[worker.rank]))
    with recognising_cluster_failures(worker.size):
        yield


def _guarded_port(worker: Worker, address: str) -> GuardedPort | None:
    if worker.resources.allows_open_port:
        return None
    try:
        return GuardedPort.open(host_and_port(address)[1])
    except GuardError as error:
        raise SparkTFError(
            "A strategy would open TensorFlow's port, which has no authentication or encryption, "
            f"and this host cannot guard it: {error}. KerasEstimator needs no such port. {_OPT_IN}"
        ) from None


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
