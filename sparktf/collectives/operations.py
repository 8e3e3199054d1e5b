"""Sums and gathers across the workers, in graphs and from Python."""

import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from sparktf.cluster.environment import no_gpu_error
from sparktf.cluster.protocol import PeerLostError, PortTakenError
from sparktf.cluster.worker import Worker
from sparktf.collectives.shared_memory import SharedMemory
from sparktf.model.patches.strategies import leave_failure_detection_to_sparktf

# TensorFlow ties an instance key to one shape. So a gather pads to a power of two, and has a key
# for each.
_KEYS_PER_SITE = 40
_PEER_ERRORS = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


class Collectives:
    """Every worker must make the same calls in the same order."""

    def __init__(self, rank: int = 0, size: int = 1, group: int = 1, on_gpu: bool = False) -> None:
        self.rank, self.size = rank, size
        self.sites = 0  # how many different collectives exist so far
        self._group = group
        self._eager_keys: dict[object, int] = {}
        # NCCL needs its operations launched in one order, which sharing this resource ensures.
        self._gpu_order = tf.Variable(0.0, trainable=False) if on_gpu else None
        self._shared: SharedMemory | None = None

    def share_memory(self) -> None:
        """From now on bypasses the network, if all workers are on one machine."""
        if self.size > 1 and self._gpu_order is None:
            self._shared = SharedMemory.among(self.rank, self.size, self.gather_objects)

    def sum(self, tensor: tf.Tensor, bulk: bool = False) -> tf.Tensor:
        """Differentiable. A `bulk` sum goes through NCCL where the workers have GPUs."""

        @tf.custom_gradient
        def differentiable(value: tf.Tensor) -> Any:
            return self._reduce(value, bulk), lambda upstream: self._reduce(upstream, bulk)

        return differentiable(tensor)

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        """A row for each rank: its vector, padded to at least `longest`."""
        if self._shared:
            padded = tf.pad(vector, [[0, longest - tf.size(vector)]])
            return self._in_memory(self._shared.gather, padded, [self.size, None])
        powers = tf.constant([2**power for power in range(_KEYS_PER_SITE)], tf.int64)
        power = tf.searchsorted(powers, [tf.cast(longest, tf.int64)])[0]
        padded = tf.pad(vector, [[0, powers[power] - tf.size(vector, tf.int64)]])
        with tf.device("/CPU:0"):
            gathered = tf.raw_ops.CollectiveGatherV2(
                input=padded,
                group_size=self.size,
                group_key=self._group,
                instance_key=self._key("gather", vector.dtype) + power,
                ordering_token=[],
            )
        return tf.reshape(gathered, [self.size, -1])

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
        tensor = tf.convert_to_tensor(tensor)
        if self._shared:
            return self._in_memory(self._shared.sum, tensor, tensor.shape)
        order = self._gpu_order if bulk else None
        on_gpu = order is not None
        with tf.device("/GPU:0" if on_gpu else "/CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=tensor,
                group_size=self.size,
                group_key=self._group + on_gpu,
                instance_key=self._key("sum", on_gpu, tensor.dtype, tuple(tensor.shape)),
                ordering_token=[] if order is None else [order.handle],
                merge_op="Add",
                final_op="Id",
                communication_hint="nccl" if on_gpu else "auto",
            )

    def _in_memory(
        self, function: Callable[[Any], Any], tensor: tf.Tensor, shape: Any
    ) -> tf.Tensor:
        if tf.executing_eagerly():
            return tf.constant(function(np.asarray(tensor)))
        self.sites += 1
        # A graph runs its stateful operations in program order, which is the same on all workers.
        result = tf.numpy_function(function, [tensor], tensor.dtype, stateful=True)
        result.set_shape(shape)
        return result

    def _key(self, *kind: object) -> int:
        # Operations in a graph may run at once, so each has its own key. Eager ones take turns.
        if tf.executing_eagerly() and kind in self._eager_keys:
            return self._eager_keys[kind]
        self.sites += 1
        if tf.executing_eagerly():
            self._eager_keys[kind] = self.sites * _KEYS_PER_SITE
        return self.sites * _KEYS_PER_SITE


@contextmanager
def connect(worker: Worker, share_memory: bool) -> Iterator[Collectives]:
    """Must come before any TensorFlow operation. A lone worker opens no port."""
    if worker.use_gpu and not tf.config.list_physical_devices("GPU"):
        raise no_gpu_error(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if worker.size == 1:
        yield Collectives()
        return
    worker.join()
    leave_failure_detection_to_sparktf()
    try:
        # It starts the server and sets up the collectives. Models stay outside its scope.
        tf.distribute.MultiWorkerMirroredStrategy()
    except tf.errors.UnknownError as error:
        raise PortTakenError(error.message) from error
    worker.expect_peers()
    # A group of its own, so that a worker of another job cannot be mistaken for a peer.
    group = 1000 + 2 * int(worker.attempt_name[:7], 16)
    try:
        collectives = Collectives(worker.rank, worker.size, group, worker.use_gpu)
        if share_memory:
            collectives.share_memory()
        yield collectives
    except _PEER_ERRORS as error:
        if "ollective" not in error.message and "/job:worker" not in error.message:
            raise
        raise PeerLostError(error.message.strip()[-500:]) from error
