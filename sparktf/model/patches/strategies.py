"""Changes for code that runs under one of TensorFlow's strategies."""

import functools
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.tensorflow import trainer
from tensorflow.python.distribute import collective_all_reduce_strategy as _collectives
from tensorflow.python.eager import context as _context


def let_keras_use_several_workers() -> None:
    """Makes Keras 3's `fit` and `evaluate` work under MultiWorkerMirroredStrategy.

    Keras issue 20585 has two causes, both in private code. `_maybe_symbolic_build` averages a whole
    batch across workers only to learn its shapes, and `reduce_per_replica` reduces scalar logs
    along an axis they do not have. Under every other strategy Keras's own code runs.
    """
    build = keras.Model._maybe_symbolic_build
    reduce = trainer.reduce_per_replica

    @functools.wraps(build)
    def build_from_local_batch(model: Any, iterator: Any = None, data_batch: Any = None) -> None:
        strategy = model.distribute_strategy
        if iterator is not None and _is_multi_worker(strategy):
            for _, _, batches in iterator:
                local = strategy.experimental_local_results(next(batches))[0]
                return build(model, data_batch=local)
        return build(model, iterator=iterator, data_batch=data_batch)

    @functools.wraps(reduce)
    def reduce_whole_values(values: Any, strategy: Any, reduction: str) -> Any:
        if reduction in ("auto", "mean") and _is_multi_worker(strategy):
            return tf.nest.map_structure(lambda log: strategy.reduce("MEAN", log, None), values)
        return reduce(values, strategy, reduction)

    keras.Model._maybe_symbolic_build = build_from_local_batch
    trainer.reduce_per_replica = reduce_whole_values


def stay_under(strategy: Any) -> None:
    """Makes it the current strategy for the rest of this process."""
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
    """TensorFlow would end the job over a pause of seconds, whatever `timeout` allows."""
    _context.context().configure_coordination_service(service_type="")
    _collectives.CollectiveAllReduceExtended._enable_check_health = False


def _is_multi_worker(strategy: Any) -> bool:
    # The class under the `experimental` name is a subclass.
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
