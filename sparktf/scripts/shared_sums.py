"""Has a script's own strategy sum in shared memory, if all workers are on one machine."""

import functools

from sparktf.cluster.worker import Worker
from sparktf.collectives.by_machine import with_shared_memory
from sparktf.collectives.shared_memory import SharedMemory
from sparktf.collectives.strategy import StrategyTransport, group_of
from sparktf.model.patches.strategies import Sum, sum_through


def sum_in_shared_memory(worker: Worker) -> None:
    @functools.cache
    def connect(replicas: int) -> Sum | None:
        if replicas != worker.size or replicas == 1:  # the script has made a cluster of its own
            return None
        network = StrategyTransport(worker.rank, worker.size, group_of(worker))
        transport = with_shared_memory(network)
        if not isinstance(transport, SharedMemory):
            return None
        return functools.partial(transport.sum, bulk=False)

    sum_through(connect)
