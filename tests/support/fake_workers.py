"""Workers that are threads of one process, for tests of what is built on a transport."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from sparktf.cluster.protocol import PeerLostError
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.transport import Transport

_PATIENCE_SECONDS = 20


class _Board:
    def __init__(self, size: int) -> None:
        self.posted = [np.empty(0)] * size
        self.barrier = threading.Barrier(size, timeout=_PATIENCE_SECONDS)


class FakeTransport(Transport):
    name = "fake"

    def __init__(self, rank: int, board: _Board) -> None:
        super().__init__(rank, len(board.posted))
        self._board = board

    def sum(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(self.gather(array).sum(axis=0, dtype=array.dtype))

    def gather(self, vector: np.ndarray) -> np.ndarray:
        board = self._board
        board.posted[self.rank] = vector
        try:
            board.barrier.wait()
            everything = np.stack(board.posted)
            board.barrier.wait()
        except threading.BrokenBarrierError:
            raise PeerLostError("a peer has failed, or makes other calls") from None
        return everything


def on_fake_workers(size: int, work: Callable[[Any], Any], kind: Any = Collectives) -> list[Any]:
    """What each rank returned or raised. One that raises is lost to the others at once."""
    board = _Board(size)

    def worker(rank: int) -> Any:
        try:
            return work(kind(FakeTransport(rank, board)))
        except Exception as error:
            board.barrier.abort()
            return error

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(worker, range(size)))
