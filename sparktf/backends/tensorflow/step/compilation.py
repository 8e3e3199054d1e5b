"""Decides whether a model's steps go through XLA, and builds the step that does."""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.copying import custom_objects
from sparktf.backends.tensorflow.internals import uses_onednn
from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.backends.tensorflow.step.global_batch import GlobalBatch, Needs
from sparktf.backends.tensorflow.step.gradient_buffers import GradientBuffers
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.shared_memory import SharedMemory
from sparktf.model.keras_internals import all_layers
from sparktf.model.keras_versions import can_hold_back_updates
from sparktf.model.libraries import overrides

Step = Callable[[Any], Any]

# On a CPU, XLA speeds these up, and slows convolutions, recurrence and sparse updates down.
_FASTER_WITH_XLA = {
    *("Sequential", "Functional", "InputLayer", "Dense", "Activation", "ReLU", "LeakyReLU"),
    *("Softmax", "Flatten", "Reshape", "Add", "Concatenate", "Dropout", "Rescaling"),
    *("Normalization", "BatchNormalization", "LayerNormalization"),
}


def is_simple(model: keras.Model) -> bool:
    """Returns whether all of a model's parts are Keras's own, mix no rows, and gain from XLA."""
    kinds = {type(layer).__name__ for layer in all_layers(model)}
    return kinds <= _FASTER_WITH_XLA and not custom_objects.find(model)


def overlap_beats_xla(collectives: Collectives) -> bool:
    """Returns whether a large model gains more from sending gradients early than from XLA.

    XLA computes all gradients before one can be sent, and gains little over oneDNN. All workers
    must ask together.
    """
    is_local = collectives.size == 1 or isinstance(collectives.transport, SharedMemory)
    return not is_local and collectives.any(uses_onednn())


def plain_step(step: Step, batch: GlobalBatch, needs: Needs, for_xla: bool = False) -> Step:
    def run(data: Any) -> Any:
        with batch.in_force(needs, for_xla):
            return step(data)

    return run


def compiled_step(
    model: keras.Model, training: bool, batch: GlobalBatch, needs: Needs, pads_labels: bool
) -> Step:
    """Returns the step compiled with XLA, or the plain step where that is not possible.

    XLA cannot send. So it compiles the parts before and after the gradients' exchange.
    """
    step, share = patches.step_of(model, training), batch.share
    plain = plain_step(step, batch, needs, for_xla=True)
    splits = training and not share.is_whole and bool(model.trainable_weights)
    if pads_labels:
        return _fall_back_to(plain, model, "A step on labels of varying length")
    if splits and overrides(model, "train_step"):
        return _fall_back_to(plain, model, "With several workers, a custom train_step")
    if splits and not can_hold_back_updates(model):
        return _fall_back_to(plain, model, "With several workers, a tf_keras model")
    halves = _Halves(model, batch, needs)
    first, second = _with_xla(halves.compute if splits else plain), _with_xla(halves.update)
    obstacle = None

    def run(data: Any) -> Any:
        nonlocal obstacle
        calls, draws = share.collectives.calls, batch.draws.whole_draws
        first.get_concrete_function(data)
        if share.collectives.calls != calls:
            obstacle = "With several workers, BatchNormalization, a masked loss or mixing rows"
        if batch.draws.whole_draws != draws:
            obstacle = "A step with random numbers other than uniform or normal ones for each row"
        if obstacle:
            return _fall_back_to(plain, model, obstacle)(data)
        if not splits:
            return first(data)
        logs, packed = first(data)
        second(halves.exchange.send(packed, share.has_rows))
        return logs

    return run


class _Halves:
    """A training step up to its packed gradients, and the update by their sum."""

    exchange: GradientBuffers  # known once `compute` has been traced

    def __init__(self, model: keras.Model, batch: GlobalBatch, needs: Needs) -> None:
        self._model, self._batch, self._needs = model, batch, needs

    def compute(self, data: Any) -> Any:
        applied, share = [], self._batch.share
        with (
            self._batch.in_force(self._needs, for_xla=True, exchange=False),
            patches.optimizer_apply(self._model.optimizer, lambda *given: applied.append(given)),
        ):
            logs = self._model.train_step(data)
        gradients, variables = applied[-1]
        self.exchange = GradientBuffers(
            share.collectives, gradients, variables, self._needs.is_shared
        )
        return logs, self.exchange.pack(gradients, share.has_rows)

    def update(self, packed: Any) -> None:
        self._model.optimizer.apply(self.exchange.unpack(packed), self._model.trainable_weights)


def _with_xla(function: Step) -> Any:
    return tf.function(function, jit_compile=True, autograph=False)


def _fall_back_to(plain: Step, model: keras.Model, reason: str) -> Step:
    if model.jit_compile:
        warnings.warn(f"{reason} runs without jit_compile.", stacklevel=1)
    return plain
