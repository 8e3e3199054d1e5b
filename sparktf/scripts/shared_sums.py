"""Has a script's own strategy sum in shared memory, if all workers are on one machine."""

import functools

import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.collectives.strategy import StrategyTransport, group_of
from sparktf.backends.tensorflow.collectives.tensors import AsArrays
from sparktf.backends.tensorflow.patches.strategies import Sum, sum_through
from sparktf.cluster.worker import Worker
from sparktf.exchange import shared_memory
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.transport import Transport


def sum_in_shared_memory(worker: Worker) -> None:
    @functools.cache
    def connect(replicas: int) -> Sum | None:
        if replicas != worker.size or replicas == 1:  # the script has made a cluster of its own
            return None
        found = shared_memory.on_each_machine(Collectives(_OverStrategy(worker)))
        return AsArrays(found[0]).sum if found and len(found[1]) == 1 else None

    sum_through(connect)


class _OverStrategy(Transport):
    """A transport over the script's own strategy.

    A script's workers have no other connection, by which they could find their neighbours.
    """

    name = "strategy"

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.rank, worker.size)
        self._strategy = StrategyTransport(worker.rank, worker.size, group_of(worker))

    def sum(self, array: np.ndarray) -> np.ndarray:
        return self._strategy.sum(tf.constant(array), bulk=False).numpy()

    def gather(self, vector: np.ndarray) -> np.ndarray:
        rows = self._strategy.gather(tf.constant(vector, tf.int64), len(vector))
        return rows.numpy()[:, : len(vector)].astype(vector.dtype)
