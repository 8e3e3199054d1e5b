"""`sparktf.all_gather`, which a model may call wherever it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.patches.steps import replica_gather
from sparktf.errors import SparkTFError

Gather = Callable[[tf.Tensor], tf.Tensor]

_current: ContextVar[Gather | None] = ContextVar("gather", default=None)


@tf.autograph.experimental.do_not_convert
def all_gather(tensor: Any) -> Any:
    """The rows that all workers have of this tensor, in the order of the batch. Differentiable.

    For a model or a `train_step` that compares rows with each other. Every worker must make the
    same calls. On one worker, in plain Keras and with `exact=False`, it returns its argument.

    Args:
        tensor: A dense tensor with one entry for each of this worker's rows.

    Returns:
        A tensor with one entry for each row of the whole batch.

    Example::

        scores = ops.matmul(queries, ops.transpose(sparktf.all_gather(candidates)))
    """
    gather = _current.get()
    if gather is None:
        return tensor
    if isinstance(tensor, tf.RaggedTensor | tf.SparseTensor):
        raise SparkTFError("all_gather takes a dense tensor. Convert this one first.")
    tensor = tf.convert_to_tensor(tensor)
    if not tensor.shape.rank:
        raise SparkTFError(
            f"all_gather takes a tensor with one entry for each row, not one of shape "
            f"{tensor.shape}. Gather before reducing, or state the shape with tf.ensure_shape."
        )
    return gather(tensor)


@contextmanager
def gathering_with(gather: Gather) -> Iterator[None]:
    """Makes `sparktf.all_gather` use `gather` for as long as the block lasts.

    The replica context's `all_gather` is meant to do the same, so it is patched too.
    """

    def from_replicas(context: Any, value: Any, axis: int, options: Any = None) -> Any:
        return tf.nest.map_structure(all_gather, value) if axis == 0 else value

    token = _current.set(gather)
    try:
        with replica_gather(from_replicas):
            yield
    finally:
        _current.reset(token)
