"""Sums within each machine first, so that one worker for each machine uses the network."""

import numpy as np

from sparktf.exchange import shared_memory
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.shared_memory import Groups, SharedMemory
from sparktf.exchange.transport import NetworkTransport, Transport


def with_shared_memory(network: NetworkTransport) -> Transport:
    """Returns the transport that uses `network` least. All workers call this together."""
    found = shared_memory.on_each_machine(Collectives(network))
    if found is None:
        return network
    local, groups = found
    return local if len(groups) == 1 else ByMachine(network, local, groups)


class ByMachine(Transport):
    """A transport that uses shared memory within groups, and the network between them.

    The first rank of each group is its leader, and speaks for it.
    """

    def __init__(self, network: NetworkTransport, local: SharedMemory, groups: Groups) -> None:
        super().__init__(network.rank, network.size)
        self.name = f"{local.name} and {network.name}"
        self._local, self._groups = local, groups
        self._leaders = None
        if local.rank == 0:
            self._leaders = network.subgroup([group[0] for group in groups])

    def sum(self, array: np.ndarray) -> np.ndarray:
        total = self._local.sum(array)
        if self._leaders:
            total = self._leaders.sum(total)
        return self._local.broadcast(total)

    def gather(self, vector: np.ndarray) -> np.ndarray:
        rows = self._local.gather(vector)
        everything = np.empty((self.size, vector.size), vector.dtype)
        if self._leaders:
            largest = max(map(len, self._groups))
            filled_up = np.pad(rows, [(0, largest - len(rows)), (0, 0)])
            by_group = self._leaders.gather(filled_up.ravel())
            for group, found in zip(self._groups, by_group, strict=True):
                everything[group] = found.reshape(filled_up.shape)[: len(group)]
        return self._local.broadcast(everything)

    def count_steps(self, count: int) -> None:
        self._local.count_steps(count)
        if self._leaders:
            self._leaders.count_steps(count)
