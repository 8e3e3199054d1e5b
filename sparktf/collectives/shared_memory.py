"""Sums and gathers between workers on one machine, without gRPC's copies and threads.

Each worker writes into its own slot of a shared buffer, waits for the others, and reads all slots.
The buffer and the pipes have no names, so nothing is left behind when a worker is killed.
"""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from sparktf.collectives.calls import CALL_BYTES, Call, check_same_call
from sparktf.collectives.operations import Collectives
from sparktf.collectives.transport import ArrayTransport
from sparktf.store.workspace import machine_identity

_DATA_BYTES = 1 << 20
_HEAD_BYTES = 64  # room for a `Call`, which leaves the data aligned
_SLOT_BYTES = _HEAD_BYTES + _DATA_BYTES
# Every worker reads every slot, so with more than these a ring moves less data.
_MOST_WORKERS = 16
# The `os` of conda's Python lacks it, being built for an older C library than it runs on.
_memfd_create = getattr(ctypes.CDLL(None), "memfd_create", None)
_CLOSE_ON_EXEC = 1


class SharedMemory(ArrayTransport):
    name = "shared memory"

    def __init__(self, rank: int, memory: int, pipes: list[int]) -> None:
        super().__init__(rank, len(pipes))
        self._inbox = pipes[rank]
        self._peers = pipes[:rank] + pipes[rank + 1 :]
        slots = np.frombuffer(mmap.mmap(memory, 0), np.uint8).reshape(2, len(pipes), _SLOT_BYTES)
        # Two sets take turns, so a worker may write the next round while a slower one still reads.
        self._now, self._next = slots

    @classmethod
    def among(cls, workers: Collectives) -> "SharedMemory | None":
        """None on every worker unless all are on one machine and may open each other's files."""
        rank, size, gather = workers.rank, workers.size, workers.gather_objects
        if size > _MOST_WORKERS or _memfd_create is None:
            return None
        memory, inbox = _memfd_create(b"sparktf", _CLOSE_ON_EXEC), os.pipe()[0]
        os.ftruncate(memory, 2 * size * _SLOT_BYTES)
        own = [f"/proc/{os.getpid()}/fd/{each}" for each in (memory, inbox)]
        machines, memories, pipes = zip(*gather((machine_identity(), *own)), strict=True)
        shared = None
        with suppress(OSError):
            if len(set(machines)) == 1:
                opened = [os.open(path, os.O_RDWR) for path in (memories[0], *pipes)]
                shared = cls(rank, opened[0], opened[1:])
        return shared if all(gather(shared is not None)) else None

    def sum_array(self, array: np.ndarray) -> np.ndarray:
        """In the order of the ranks, so that all get the same bits."""
        total = np.empty(array.size, array.dtype)
        for part, rows in self._rounds("sum", array):
            np.add(rows[0], rows[1], out=total[part])
            for row in rows[2:]:
                total[part] += row
        return total.reshape(array.shape)

    def gather_array(self, vector: np.ndarray) -> np.ndarray:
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
        """Counting is enough: a byte of the next round shows that all have reached this one."""
        for pipe in self._peers:
            os.write(pipe, b".")
        missing = len(self._peers)
        while missing:
            missing -= len(os.read(self._inbox, missing))
