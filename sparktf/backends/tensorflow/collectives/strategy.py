"""TensorFlow's own collectives, as MultiWorkerMirroredStrategy sets them up: gRPC, and NCCL."""

import tensorflow as tf

from sparktf.backends.tensorflow.collectives.tensors import padded
from sparktf.backends.tensorflow.patches.strategies import leave_failure_detection_to_sparktf
from sparktf.cluster.worker import Worker

# TensorFlow ties an instance key to one shape. So what varies in size is padded to a power of two,
# and has a key for each.
_KEYS_PER_SITE = 40


class StrategyTransport:
    name = "strategy"

    def __init__(self, rank: int, size: int, group: int, on_gpu: bool = False) -> None:
        """Uses the strategy, which must exist already.

        Transports that live together need a `group` each.
        """
        self.rank, self.size, self._group = rank, size, group
        self._sites = 0
        self._eager_keys: dict[object, int] = {}
        # NCCL needs its operations launched in one order, which sharing this resource ensures.
        self._gpu_order = tf.Variable(0.0, trainable=False) if on_gpu else None
        with tf.device("/CPU:0"):
            self._seconds = tf.Variable(0.0, dtype=tf.float64, trainable=False)

    @property
    def seconds(self) -> float:
        return float(self._seconds.numpy())

    @classmethod
    def start(cls, worker: Worker, on_gpu: bool) -> "StrategyTransport":
        """Forms the strategy with the other workers, and returns a transport on it.

        Call it after `strategy_setup.prepare`, and before any TensorFlow operation.
        """
        leave_failure_detection_to_sparktf()
        # It starts the server and sets up the collectives. Models stay outside its scope.
        tf.distribute.MultiWorkerMirroredStrategy()
        transport = cls(worker.rank, worker.size, group_of(worker), on_gpu)
        transport.sum(tf.ones([]), bulk=False)  # it returns once all have formed the strategy
        return transport

    def sum(self, tensor: tf.Tensor, bulk: bool) -> tf.Tensor:
        if tensor.shape.is_fully_defined():
            return self._sum(tensor, bulk, power=0)
        size = tf.size(tensor, tf.int64)
        power, length = _next_power(size)
        total = self._sum(padded(tf.reshape(tensor, [-1]), length), bulk, power)
        return tf.ensure_shape(tf.reshape(total[:size], tf.shape(tensor)), tensor.shape)

    def _sum(self, tensor: tf.Tensor, bulk: bool, power: tf.Tensor | int) -> tf.Tensor:
        order = self._gpu_order if bulk else None
        on_gpu, began = order is not None, _time_of(tensor)
        with tf.device("/GPU:0" if on_gpu else "/CPU:0"):
            total = tf.raw_ops.CollectiveReduceV2(
                input=tensor,
                group_size=self.size,
                group_key=self._group + on_gpu,
                instance_key=self._key("sum", on_gpu, tensor.dtype, tuple(tensor.shape)) + power,
                ordering_token=[] if order is None else [order.handle],
                merge_op="Add",
                final_op="Id",
                communication_hint="nccl" if on_gpu else "auto",
            )
        self._seconds.assign_add(_time_of(total) - began, read_value=False)
        return total

    def gather(self, vector: tf.Tensor, longest: tf.Tensor | int) -> tf.Tensor:
        power, length = _next_power(longest)
        own = padded(vector, length)
        began = _time_of(own)
        with tf.device("/CPU:0"):
            gathered = tf.raw_ops.CollectiveGatherV2(
                input=own,
                group_size=self.size,
                group_key=self._group,
                instance_key=self._key("gather", vector.dtype) + power,
                ordering_token=[],
            )
        self._seconds.assign_add(_time_of(gathered) - began, read_value=False)
        return tf.reshape(gathered, [self.size, -1])

    def _key(self, *kind: object) -> int:
        # Operations in a graph may run at once, so each has its own key. Eager ones take turns.
        if tf.executing_eagerly() and kind in self._eager_keys:
            return self._eager_keys[kind]
        self._sites += 1
        if tf.executing_eagerly():
            self._eager_keys[kind] = self._sites * _KEYS_PER_SITE
        return self._sites * _KEYS_PER_SITE


def group_of(worker: Worker) -> int:
    """Returns the key of the worker's collective group.

    Each job has its own, so that a worker of another job cannot be mistaken for a peer. The next
    number is for its GPUs.
    """
    return 1000 + 4 * int(worker.group_name[:7], 16)


def _time_of(tensor: tf.Tensor) -> tf.Tensor:
    """Returns the time at which a tensor is ready. Nothing waits for it, so sums still overlap."""
    with tf.device("/CPU:0"), tf.control_dependencies([tensor]):
        return tf.timestamp()


def _next_power(size: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the exponent and the value of the least power of two that is at least `size`."""
    powers = tf.constant([2**power for power in range(_KEYS_PER_SITE)], tf.int64)
    power = tf.searchsorted(powers, [tf.cast(size, tf.int64)])[0]
    return power, powers[power]
