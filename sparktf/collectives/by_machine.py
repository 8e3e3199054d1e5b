"""Sums within each machine first, so that one worker for each machine uses the network."""

import tensorflow as tf

from sparktf.collectives import shared_memory
from sparktf.collectives.operations import Collectives
from sparktf.collectives.shared_memory import Groups, SharedMemory
from sparktf.collectives.transport import Network, Transport


def with_shared_memory(network: Network) -> Transport:
    """The transport that uses `network` least. All workers call this together."""
    found = shared_memory.on_each_machine(Collectives(network))
    if found is None:
        return network
    local, groups = found
    return local if len(groups) == 1 else ByMachine(network, local, groups)


class ByMachine(Transport):
    """The first rank of each group is its leader, and speaks for it."""

    def __init__(self, network: Network, local: SharedMemory, groups: Groups) -> None:
        super().__init__(network.rank, network.size)
        self.name = f"{local.name} and {network.name}"
        self._local, self._groups = local, groups
        self._leaders = None
        if local.rank == 0:
            self._leaders = network.subgroup([group[0] for group in groups])

    def sum(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        total = self._local.sum(tensor, bulk)
        if self._leaders:
            total = self._leaders.sum(total, bulk)
        return self._local.broadcast(total)

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        rows = self._local.gather(vector, longest)
        length, largest = tf.shape(rows)[1], max(map(len, self._groups))
        if self._leaders:
            by_group = self._leaders.gather(tf.reshape(rows, [-1]), largest * length)
            pieces = {
                rank: by_group[number, place * length : (place + 1) * length]
                for number, group in enumerate(self._groups)
                for place, rank in enumerate(group)
            }
            everything = tf.stack([pieces[rank] for rank in range(self.size)])
        else:
            everything = tf.zeros([self.size, length], vector.dtype)
        return self._local.broadcast(everything)

    def count_steps(self, count: int) -> None:
        for part in self._parts:
            part.count_steps(count)

    def first_failure(self) -> Exception | None:
        return next(filter(None, (part.first_failure() for part in self._parts)), None)

    @property
    def _parts(self) -> list[Transport]:
        return [self._local, self._leaders] if self._leaders else [self._local]
