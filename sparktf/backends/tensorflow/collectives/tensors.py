"""Sums and gathers of tensors, eagerly and in graphs."""

import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from sparktf.exchange.collectives import Collectives
from sparktf.exchange.transport import Transport

EXCHANGE = "sparktf_exchange"  # tells these calls of Python from the user's, in a graph


class TensorTransport(Protocol):
    name: str

    @property
    def seconds(self) -> float:
        """How long its sums and gathers have taken, with the waiting for the other workers."""

    def sum(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        """Returns the sum of the workers' tensors, which must all have one shape.

        A `bulk` sum holds gradients, and may take a faster route.
        """

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        """Returns a row for each rank: its vector, padded with zeros to at least `longest`."""


class AsArrays:
    """Hands tensors to a transport of arrays."""

    def __init__(self, transport: Transport) -> None:
        self.name, self._transport = transport.name, transport
        self.seconds = 0.0
        self.first_failure: Exception | None = None  # as it was, before a graph wrapped it

    def sum(self, tensor: tf.Tensor, bulk: bool = False) -> tf.Tensor:
        return self._call(self._transport.sum, tensor, tensor.shape)

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        shape = [self._transport.size, None]
        return self._call(self._transport.gather, padded(vector, longest), shape)

    def _call(self, function: Callable[[Any], Any], tensor: tf.Tensor, shape: Any) -> tf.Tensor:
        def call(array: np.ndarray) -> np.ndarray:
            began = time.perf_counter()
            try:
                return function(np.asarray(array))
            except Exception as error:
                self.first_failure = self.first_failure or error
                raise
            finally:
                self.seconds += time.perf_counter() - began

        if tf.executing_eagerly():
            return tf.constant(call(tensor))
        # A graph runs its stateful operations in program order, which is the same on all workers.
        result = tf.numpy_function(call, [tensor], tensor.dtype, stateful=True, name=EXCHANGE)
        result.set_shape(shape)
        return result


class TensorCollectives(Collectives):
    def __init__(self, transport: Transport, tensors: TensorTransport | None = None) -> None:
        """Sends arrays over `transport`, and tensors too unless `tensors` is given for them."""
        super().__init__(transport)
        self.tensors = tensors or AsArrays(transport)
        self.name = self.tensors.name
        self.calls = 0  # on tensors, made or traced so far

    def sum(self, tensor: tf.Tensor, bulk: bool = False) -> tf.Tensor:
        """Returns the sum of the workers' tensors, and is differentiable.

        A `bulk` sum goes through NCCL where the workers have GPUs.
        """

        @tf.custom_gradient
        def differentiable(value: tf.Tensor) -> Any:
            return self._reduce(value, bulk), lambda upstream: self._reduce(upstream, bulk)

        return differentiable(tensor)

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        self.calls += 1
        return self.tensors.gather(vector, longest)

    def _reduce(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        self.calls += 1
        return self.tensors.sum(tf.convert_to_tensor(tensor), bulk)


def padded(vector: tf.Tensor, length: tf.Tensor | int) -> tf.Tensor:
    return tf.pad(vector, [[0, tf.cast(length, tf.int64) - tf.size(vector, tf.int64)]])
