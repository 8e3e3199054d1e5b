"""Sums and gathers across the workers, in graphs and from Python."""

import pickle
from typing import Any

import numpy as np
import tensorflow as tf

from sparktf.collectives.transport import Transport


class Collectives:
    """Every worker must make the same calls in the same order."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.rank, self.size = transport.rank, transport.size
        self.calls = 0  # made or traced so far

    def sum(self, tensor: tf.Tensor, bulk: bool = False) -> tf.Tensor:
        """Differentiable. A `bulk` sum goes through NCCL where the workers have GPUs."""

        @tf.custom_gradient
        def differentiable(value: tf.Tensor) -> Any:
            return self._reduce(value, bulk), lambda upstream: self._reduce(upstream, bulk)

        return differentiable(tensor)

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        """A row for each rank: its vector, padded to at least `longest`."""
        self.calls += 1
        return self.transport.gather(vector, longest)

    def sum_arrays(self, arrays: list[Any]) -> list[np.ndarray]:
        """In double precision, as one collective."""
        values = [np.asarray(each, np.float64) for each in arrays]
        if self.size == 1 or not values:
            return values
        flat = np.concatenate([each.ravel() for each in values])
        total = self._reduce(tf.constant(flat), bulk=False).numpy()
        pieces = np.split(total, np.cumsum([each.size for each in values])[:-1])
        return [piece.reshape(each.shape) for piece, each in zip(pieces, values, strict=True)]

    def anyone(self, wish: object) -> bool:
        return bool(self.sum_arrays([bool(wish)])[0])

    def gather_objects(self, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        data = pickle.dumps(value)
        words = np.frombuffer(data + bytes(-len(data) % 8), np.int64)
        (lengths,) = self.sum_arrays([(np.arange(self.size) == self.rank) * len(words)])
        rows = self.gather(tf.constant(words), int(lengths.max())).numpy()
        return [pickle.loads(row.tobytes()) for row in rows]

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """Rank 0's array, bit for bit."""
        data = array.tobytes() if self.rank == 0 else bytes(array.nbytes)
        words = np.frombuffer(data + bytes(-len(data) % 8), np.int64)
        total = self._reduce(tf.constant(words), bulk=False).numpy()
        return np.frombuffer(total, array.dtype, array.size).reshape(array.shape)

    def _reduce(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        self.calls += 1
        return self.transport.sum(tf.convert_to_tensor(tensor), bulk)
