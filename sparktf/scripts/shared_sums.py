"""Has a script's own strategy sum in shared memory, if all workers are on one machine."""

import functools

from sparktf.cluster.worker import Worker
from sparktf.collectives import shared_memory
from sparktf.collectives.operations import Collectives
from sparktf.collectives.strategy import StrategyTransport, group_of
from sparktf.model.patches.strategies import Sum, sum_through


def sum_in_shared_memory(worker: Worker) -> None:
    @functools.cache
    def connect(replicas: int) -> Sum | None:
        if replicas != worker.size or replicas == 1:  # the script has made a cluster of its own
            return None
        network = StrategyTransport(worker.rank, worker.size, group_of(worker))
        found = shared_memory.on_each_machine(Collectives(network))
        if found is None or found[0].size < worker.size:
            return None
        return functools.partial(found[0].sum, bulk=False)

    sum_through(connect)
