"""Decides whether a model's steps go through XLA, and builds the step that does."""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from sparktf.model.copying import custom_objects
from sparktf.model.keras_internals import all_layers
from sparktf.model.patches import steps as patches
from sparktf.training.step.exchange import Exchange
from sparktf.training.step.global_batch import GlobalBatch

Step = Callable[[Any], Any]

# On a CPU, XLA speeds these up, and slows convolutions, recurrence and sparse updates down.
_FASTER_WITH_XLA = {
    *("Sequential", "Functional", "InputLayer", "Dense", "Activation", "ReLU", "LeakyReLU"),
    *("Softmax", "Flatten", "Reshape", "Add", "Concatenate", "Dropout", "Rescaling"),
    *("Normalization", "BatchNormalization", "LayerNormalization"),
}


def gains_from_xla(model: keras.Model) -> bool:
    """Only for models made wholly of Keras's own parts, since XLA refuses many operations."""
    kinds = {type(layer).__name__ for layer in all_layers(model)}
    return kinds <= _FASTER_WITH_XLA and not custom_objects.find(model)


def plain_step(step: Step, batch: GlobalBatch) -> Step:
    def run(data: Any) -> Any:
        with batch.in_force():
            return step(data)

    return run


def without_table_copies(step: Step, model: keras.Model) -> Step:
    """Keras reads an embedding's whole table to look rows up in it.

    After a sparse update TensorFlow copies a variable at each read, unless it is told not to.
    """
    embeddings = [each for each in all_layers(model) if isinstance(each, keras.layers.Embedding)]

    def run(data: Any) -> Any:
        for layer in embeddings:
            for table in layer.trainable_weights:
                tf.raw_ops.DisableCopyOnRead(resource=table.value.handle)
        return step(data)

    return run


def compiled_step(model: keras.Model, training: bool, batch: GlobalBatch) -> Step:
    """XLA cannot send. So it compiles the parts before and after the gradients' exchange."""
    plain = plain_step(model.train_step if training else model.test_step, batch)
    splits = training and batch.collectives.size > 1 and bool(model.trainable_weights)
    if splits and type(model).train_step is not keras.Model.train_step:
        return _instead(plain, model, "a custom train_step")
    exchanges: list[Exchange] = []

    def compute(data: Any) -> Any:
        applied = []
        held_back = patches.optimizer_apply(model.optimizer, lambda *given: applied.append(given))
        with batch.in_force(exchange=False), held_back:
            logs = model.train_step(data)
        gradients, variables = applied[-1]
        exchanges.append(Exchange(batch.collectives, gradients, variables))
        return logs, exchanges[-1].pack(gradients, batch.has_rows)

    def update(packed: Any) -> None:
        model.optimizer.apply(exchanges[-1].unpack(packed), model.trainable_weights)

    first, second = _with_xla(compute if splits else plain), _with_xla(update)
    needs_peers = False

    def run(data: Any) -> Any:
        nonlocal needs_peers
        calls = batch.collectives.calls
        first.get_concrete_function(data)
        needs_peers = needs_peers or batch.collectives.calls != calls
        if needs_peers:
            return _instead(plain, model, "a masked loss or synchronised BatchNormalization")(data)
        if not splits:
            return first(data)
        logs, packed = first(data)
        second(exchanges[-1].send(packed, batch.has_rows))
        return logs

    return run


def _with_xla(function: Step) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def _instead(plain: Step, model: keras.Model, reason: str) -> Step:
    if model.jit_compile:
        warnings.warn(f"With several workers, {reason} runs without jit_compile.", stacklevel=1)
    return plain
