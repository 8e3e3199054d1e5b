"""Sums and gathers between workers on one machine, without gRPC's copies and threads.

Each worker writes into its own slot of a shared buffer, waits for the others, and reads all slots.
The buffer and the pipes have no names, so nothing is left behind when a worker is killed.
"""

import ctypes
import math
import mmap
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from sparktf.exchange.calls import CALL_BYTES, Call, check_same_call
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.transport import Transport
from sparktf.store.workspace import machine_identity

_DATA_BYTES = 1 << 20
_HEAD_BYTES = 64  # room for a `Call`, which leaves the data aligned
_SLOT_BYTES = _HEAD_BYTES + _DATA_BYTES
# Every worker reads every slot, so more than these form several groups.
_MOST_WORKERS = 16
# The `os` of conda's Python lacks it, being built for an older C library than it runs on.
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)
_CLOSE_ON_EXEC = 1

Groups = list[list[int]]


class SharedMemory(Transport):
    name = "shared memory"

    def __init__(self, rank: int, memory: int, pipes: list[int]) -> None:
        super().__init__(rank, len(pipes))
        self._inbox = pipes[rank]
        self._peers = pipes[:rank] + pipes[rank + 1 :]
        shape = 2, len(pipes), _SLOT_BYTES
        slots = np.frombuffer(mmap.mmap(memory, math.prod(shape)), np.uint8).reshape(shape)
        # Two sets take turns, so a worker may write the next round while a slower one still reads.
        self._now, self._next = slots

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Adds the workers' arrays in the order of the ranks, so that all get the same bits."""
        total = np.empty(array.size, array.dtype)
        for part, rows in self._rounds("sum", array):
            np.add(rows[0], rows[1] if self.size > 1 else 0, out=total[part])
            for row in rows[2:]:
                total[part] += row
        return total.reshape(array.shape)

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """Returns rank 0's array, bit for bit. The others give any array of its shape."""
        found = np.empty(array.size, array.dtype)
        for part, rows in self._rounds("copy", array):
            found[part] = rows[0]
        return found.reshape(array.shape)

    def gather(self, vector: np.ndarray) -> np.ndarray:
        found = np.empty((self.size, vector.size), vector.dtype)
        for part, rows in self._rounds("gather", vector):
            found[:, part] = rows
        return found

    def _rounds(self, operation: str, array: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        values, most = array.reshape(-1), _DATA_BYTES // array.itemsize
        call = Call.on(self.step, operation, array).pack()
        for start in range(0, max(len(values), 1), most):
            own = values[start : start + most]
            calls = self._now[:, :CALL_BYTES]
            rows = self._now[:, _HEAD_BYTES : _HEAD_BYTES + own.nbytes].view(array.dtype)
            calls[self.rank], rows[self.rank] = np.frombuffer(call, np.uint8), own
            self._wait_for_peers()
            if calls.tobytes() != call * self.size:
                for rank, theirs in enumerate(calls):
                    check_same_call(call, rank, theirs.tobytes())
            self._now, self._next = self._next, self._now
            yield slice(start, start + most), rows

    def _wait_for_peers(self) -> None:
        """Writes a byte to each peer, and waits for as many bytes as there are peers.

        Counting is enough: a byte of the next round shows that all have reached this one.
        """
        for pipe in self._peers:
            os.write(pipe, b".")
        missing = len(self._peers)
        while missing:
            missing -= len(os.read(self._inbox, missing))


def on_each_machine(workers: Collectives) -> tuple[SharedMemory, Groups] | None:
    """Sets up shared memory on each machine. Returns this worker's, and the ranks of each group.

    Returns None on every worker if no two are on one machine, or if one may not open its
    neighbour's files.
    """
    if _memfd_create is None:
        return None
    memory, inbox = _memfd_create(b"sparktf", _CLOSE_ON_EXEC), os.pipe()[0]
    os.ftruncate(memory, 2 * _MOST_WORKERS * _SLOT_BYTES)  # only pages in use take memory
    own = [f"/proc/{os.getpid()}/fd/{each}" for each in (memory, inbox)]
    everyone = workers.gather_objects((machine_identity(), *own))
    machines, memories, pipes = zip(*everyone, strict=True)
    groups = _groups(machines)
    if len(groups) == workers.size:
        return None
    (neighbours,) = (group for group in groups if workers.rank in group)
    shared = None
    with suppress(OSError):
        first_memory = os.open(memories[neighbours[0]], os.O_RDWR)
        inboxes = [os.open(pipes[rank], os.O_RDWR) for rank in neighbours]
        shared = SharedMemory(neighbours.index(workers.rank), first_memory, inboxes)
    if workers.any(shared is None) or shared is None:
        return None
    return shared, groups


def _groups(machines: Sequence[object]) -> Groups:
    by_machine = defaultdict(list)
    for rank, machine in enumerate(machines):
        by_machine[machine].append(rank)
    return [
        ranks[start : start + _MOST_WORKERS]
        for ranks in by_machine.values()
        for start in range(0, len(ranks), _MOST_WORKERS)
    ]
