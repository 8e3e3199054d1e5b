"""Changes for code that runs under one of TensorFlow's strategies."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches.strategy_input import (
    has_one_cpu_replica,
    read_without_waiting,
)
from sparktf.errors import SparkTFError
from sparktf.model import keras_versions
from sparktf.model.private_names import find
from sparktf.model.state_access import is_variable

Sum = Callable[[tf.Tensor], tf.Tensor]


def let_keras_use_several_workers() -> None:
    """Makes Keras 3's `fit` and `evaluate` work under MultiWorkerMirroredStrategy.

    Keras issue 20585 has two causes, both in private code. `_maybe_symbolic_build` averages a whole
    batch across workers only to learn its shapes, and `reduce_per_replica` reduces scalar logs
    along an axis they do not have. Under every other strategy Keras's own code runs.
    """
    trainer: Any = sys.modules[keras.Model.train_step.__module__]  # before that is replaced
    if not keras_versions.averages_over_replicas():
        _sum_before_merging()
        _average_over_replicas()
    read_without_waiting()
    build: Any = getattr(keras.Model, "_maybe_symbolic_build", None)
    reduce: Any = getattr(trainer, "reduce_per_replica", None)

    def build_from_local_batch(model: Any, iterator: Any = None, data_batch: Any = None) -> None:
        strategy = model.distribute_strategy
        if iterator is not None and _is_multi_worker(strategy):
            for batches in keras_versions.batch_iterators(iterator):
                local = strategy.experimental_local_results(next(batches))[0]
                return build(model, data_batch=local)
        return build(model, iterator=iterator, data_batch=data_batch)

    def reduce_whole_values(values: Any, strategy: Any, reduction: str) -> Any:
        if reduction in ("auto", "mean") and _is_multi_worker(strategy):
            return _mean_over_replicas(strategy, values)
        return reduce(values, strategy, reduction)

    if build:  # a Keras without the name is without the fault
        keras.Model._maybe_symbolic_build = functools.wraps(build)(build_from_local_batch)
    if reduce and keras_versions.reduces_logs_apart():
        trainer.reduce_per_replica = functools.wraps(reduce)(reduce_whole_values)


def _sum_before_merging() -> None:
    """Makes the optimizer sum the replicas' gradients before it leaves the replica's context.

    Keras 3.2 sums them where no replica's context is left, and so not at all.
    """
    kind = find("keras.src.backend.tensorflow.optimizer:TFOptimizer")
    update, summed = kind._backend_update_step, kind._all_reduce_sum_gradients
    if summed.__name__ in update.__code__.co_names:
        return

    def sum_and_update(optimizer: Any, grads: Any, variables: Any, learning_rate: Any) -> None:
        pairs = summed(optimizer, list(zip(grads, variables, strict=True)))
        update(optimizer, [gradient for gradient, _ in pairs], variables, learning_rate)

    kind._backend_update_step = sum_and_update
    kind._all_reduce_sum_gradients = lambda optimizer, pairs: pairs


def _average_over_replicas() -> None:
    """Makes `train_step` average the replicas' gradients of their mean losses.

    Keras before 3.8 sums them. Its logs are right.
    """
    step, gradient = keras.Model.train_step, tf.GradientTape.gradient
    losses = find("keras.src.losses:loss")
    reduce, here = losses.reduce_weighted_values, threading.local()

    def train_step(model: Any, data: Any) -> Any:
        here.replicas = model.distribute_strategy.num_replicas_in_sync
        try:
            return step(model, data)
        finally:
            here.replicas = 1

    def averaged(tape: Any, target: Any, sources: Any, *more: Any, **named: Any) -> Any:
        if getattr(here, "replicas", 1) > 1 and all(map(is_variable, tf.nest.flatten(sources))):
            more = (tf.ones_like(target) / here.replicas,)
        return gradient(tape, target, sources, *more, **named)

    def still_summed(values: Any, *more: Any, **named: Any) -> Any:
        loss = reduce(values, *more, **named)
        if named.get("reduction") != "sum":
            return loss
        frozen = tf.stop_gradient(loss)
        return frozen + (loss - frozen) * getattr(here, "replicas", 1)

    keras.Model.train_step, tf.GradientTape.gradient = train_step, averaged
    losses.reduce_weighted_values = still_summed


def _mean_over_replicas(strategy: Any, logs: Any) -> Any:
    flat = tf.nest.flatten(logs)
    if flat and all(map(_is_one_float, flat)):
        means = tf.unstack(strategy.reduce("MEAN", tf.stack(flat), None), len(flat))  # in one trip
    else:
        means = [strategy.reduce("MEAN", log, None) for log in flat]
    return tf.nest.pack_sequence_as(logs, means)


def _is_one_float(log: Any) -> bool:
    return isinstance(log, tf.Tensor) and log.shape.rank == 0 and log.dtype == tf.float32


def sum_through(connect: Callable[[int], Sum | None]) -> None:
    """Gives each new strategy on CPUs another way to sum, if `connect` has one for its size."""
    kind = tf.distribute.MultiWorkerMirroredStrategy
    initialize = kind.__init__

    @functools.wraps(initialize)
    def initialize_and_connect(strategy: Any, *arguments: Any, **named: Any) -> None:
        initialize(strategy, *arguments, **named)
        if has_one_cpu_replica(strategy) and (own := connect(strategy.num_replicas_in_sync)):
            operations = getattr(strategy.extended, "_cross_device_ops", None)
            for launcher in getattr(operations, "_launchers", ()):
                launcher.all_reduce = functools.partial(_all_reduce, own, launcher)

    kind.__init__ = initialize_and_connect


def refuse_nccl(reason: str) -> None:
    """Makes a strategy that asks for NCCL raise."""
    kind = tf.distribute.MultiWorkerMirroredStrategy
    initialize = kind.__init__

    @functools.wraps(initialize)
    def initialize_unless_nccl(
        strategy: Any, cluster_resolver: Any = None, communication_options: Any = None
    ) -> None:
        nccl = tf.distribute.experimental.CommunicationImplementation.NCCL
        if communication_options and communication_options.implementation == nccl:
            raise SparkTFError(reason)
        initialize(strategy, cluster_resolver, communication_options)

    kind.__init__ = initialize_unless_nccl


def _all_reduce(
    own: Sum, launcher: Any, tensor: Any, control_input: Any = None, options: Any = None
) -> tf.Tensor:
    has_time_limit = launcher._options.merge(options).timeout_seconds
    if has_time_limit or tf.__internal__.get_enclosing_xla_context() is not None:
        return type(launcher).all_reduce(launcher, tensor, control_input, options)
    return own(tf.convert_to_tensor(tensor))


def stay_under(strategy: Any) -> None:
    """Makes `strategy` the current one for the rest of this process."""
    reset = tf.compat.v1.reset_default_graph

    def reset_and_return() -> None:
        # Keras's clear_session() replaces the graph that holds the current strategy. Each
        # replica would then train alone, and say nothing.
        tf.distribute.experimental_set_strategy(None)
        reset()
        tf.distribute.experimental_set_strategy(strategy)

    tf.compat.v1.reset_default_graph = reset_and_return
    tf.distribute.experimental_set_strategy(strategy)


def leave_failure_detection_to_sparktf() -> None:
    """Switches off TensorFlow's coordination service and its health checks of peers.

    TensorFlow would end the job over a pause of seconds, whatever `timeout` allows.
    """
    context = find("tensorflow.python.eager.context:context")()
    find("tensorflow.python.eager.context:Context.configure_coordination_service")(context, "")
    strategies = "tensorflow.python.distribute.collective_all_reduce_strategy"
    find(f"{strategies}:CollectiveAllReduceExtended._enable_check_health")
    find(f"{strategies}:CollectiveAllReduceExtended")._enable_check_health = False


def _is_multi_worker(strategy: Any) -> bool:
    # The class under the `experimental` name is a subclass.
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
