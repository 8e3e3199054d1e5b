"""What carries tensors between the workers. `Collectives` builds everything else on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


class Transport(ABC):
    """Works eagerly and in graphs. All workers make the same calls in the same order, with tensors
    of one dtype, and all get the same bits back.
    """

    name: str  # as the driver's log shows it

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.step = 0  # how many the workers have taken. Where messages are ours, they carry it.
        self._failure: Exception | None = None

    @abstractmethod
    def sum(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        """All give one shape. A `bulk` sum holds gradients, and may take a faster route."""

    @abstractmethod
    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        """A row for each rank: its vector, padded with zeros to at least `longest`."""

    def count_steps(self, count: int) -> None:
        self.step += count

    def first_failure(self) -> Exception | None:
        """As it was, before a graph wrapped it."""
        return self._failure


class Network(Transport):
    """A transport that reaches other machines."""

    @abstractmethod
    def subgroup(self, ranks: Sequence[int]) -> Transport:
        """Between these ranks alone, who all call this. It is needed once at most."""


class Alone(Transport):
    """For a single worker."""

    name = "none"

    def __init__(self) -> None:
        super().__init__(rank=0, size=1)

    def sum(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        return tensor

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        return padded(vector, longest)[None]


class ArrayTransport(Transport):
    """A transport that is written in Python, on NumPy arrays."""

    @abstractmethod
    def sum_array(self, array: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def gather_array(self, vector: np.ndarray) -> np.ndarray:
        """A row for each rank. All give one length."""

    def sum(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        return self._on_array(self.sum_array, tensor, tensor.shape)

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        return self._on_array(self.gather_array, padded(vector, longest), [self.size, None])

    def _on_array(self, function: Callable[[Any], Any], tensor: tf.Tensor, shape: Any) -> tf.Tensor:
        def call(array: np.ndarray) -> np.ndarray:
            try:
                return function(np.asarray(array))
            except Exception as error:
                self._failure = self._failure or error
                raise

        if tf.executing_eagerly():
            return tf.constant(call(tensor))
        # A graph runs its stateful operations in program order, which is the same on all workers.
        result = tf.numpy_function(call, [tensor], tensor.dtype, stateful=True)
        result.set_shape(shape)
        return result


def padded(vector: tf.Tensor, length: tf.Tensor | int) -> tf.Tensor:
    return tf.pad(vector, [[0, tf.cast(length, tf.int64) - tf.size(vector, tf.int64)]])
