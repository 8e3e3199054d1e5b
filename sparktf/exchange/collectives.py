"""Sums, gathers and broadcasts of arrays and Python values across the workers."""

import pickle
from typing import Any

import numpy as np

from sparktf.exchange.transport import Transport


class Collectives:
    """The operations that all workers take part in, over one transport.

    Every worker must make the same calls in the same order.
    """

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.rank, self.size = transport.rank, transport.size
        self.name = transport.name  # of what carries the gradients

    def sum_arrays(self, arrays: list[Any]) -> list[np.ndarray]:
        """Sums each array over the workers, in double precision and in one exchange."""
        values = [np.asarray(each, np.float64) for each in arrays]
        if self.size == 1 or not values:
            return values
        total = self.transport.sum(np.concatenate([each.ravel() for each in values]))
        pieces = np.split(total, np.cumsum([each.size for each in values])[:-1])
        return [piece.reshape(each.shape) for piece, each in zip(pieces, values, strict=True)]

    def any(self, condition: object) -> bool:
        """Whether the condition is true on at least one worker."""
        return bool(self.sum_arrays([bool(condition)])[0])

    def gather_objects(self, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        data = pickle.dumps(value)
        longest = self.transport.gather(np.array([len(data)])).max()
        rows = self.transport.gather(np.frombuffer(data.ljust(longest), np.uint8))
        return [pickle.loads(row.tobytes()) for row in rows]

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """Returns rank 0's array, bit for bit. The others give any array of its shape."""
        data = array.tobytes() if self.rank == 0 else bytes(array.nbytes)
        total = self.transport.sum(np.frombuffer(data + bytes(-len(data) % 8), np.int64))
        return np.frombuffer(total, array.dtype, array.size).reshape(array.shape)
