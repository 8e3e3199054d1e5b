"""Replaces parts of Keras and TensorFlow while a step is traced or tried."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from importlib import import_module
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches.replacing import (
    Patch,
    Replacement,
    as_in_fit,
    replacing,
    replacing_in_step,
    together,
)
from sparktf.model import keras_internals
from sparktf.model.libraries import classes, is_legacy, legacy_if_loaded, library_of
from sparktf.model.private_names import find

_loss = find("keras.src.losses:loss")

# The originals, for their replacements to call.
plain_gradient = tf.GradientTape.gradient
_mean_update = keras.metrics.Mean.update_state
_loss_reduction = find("keras.src.losses.loss:reduce_weighted_values")
_batch_moments = find("keras.layers:BatchNormalization._moments")


def plain_mean_update(metric: Any, values: Any, sample_weight: Any = None) -> Any:
    if is_legacy(metric):  # its Mean inherits the method
        return library_of(metric).metrics.Mean.__base__.update_state(metric, values, sample_weight)
    return _mean_update(metric, values, sample_weight)


def plain_loss_reduction(
    values: Any,
    sample_weight: Any = None,
    mask: Any = None,
    reduction: str | None = "sum_over_batch_size",
    dtype: Any = None,
) -> Any:
    if (legacy := _legacy()) and isinstance(sample_weight, legacy.Weighting):
        return sample_weight.reduce(values, reduction)
    return _loss_reduction(values, sample_weight, mask, reduction, dtype)


def plain_batch_moments(layer: Any, inputs: Any, mask: Any) -> Any:
    if (legacy := _legacy()) and isinstance(layer, legacy.Statistics):
        return layer.own_moments()
    return _batch_moments(layer, inputs, mask)


def _legacy() -> Any:
    return legacy_if_loaded() and import_module("sparktf.backends.tensorflow.patches.legacy")


def step_of(model: keras.Model, training: bool) -> Callable[[Any], Any]:
    return as_in_fit(model, model.train_step if training else model.test_step)


def seed_states(model: keras.Model) -> list[Any]:
    """Returns the seed variables of the model's random layers. Call it before a step is traced."""
    return _legacy().seed_states(model) if is_legacy(model) else keras_internals.seed_states(model)


def gradient(replacement: Replacement) -> Patch:
    """Replaces `GradientTape.gradient`, the one point that every train_step's gradients pass."""
    return replacing_in_step(tf.GradientTape, "gradient", replacement)


def mean_update(replacement: Replacement) -> Patch:
    """Replaces `Mean.update_state`. Keras's loss trackers and function metrics are all Means."""
    return together(metric_update(kind, replacement) for kind in classes("metrics.Mean"))


def metric_update(kind: type, replacement: Replacement) -> Patch:
    return replacing_in_step(kind, "update_state", replacement)


def loss_computation(model: keras.Model, replacement: Replacement) -> Patch:
    """Replaces the model's `compute_loss`. `replacement` gets the model first."""
    if "compute_loss" in vars(model):
        return replacing_in_step(model, "compute_loss", partial(replacement, model))
    return replacing_in_step(type(model), "compute_loss", replacement)


def plain_loss_computation(model: keras.Model) -> Replacement:
    """What `loss_computation` is about to replace."""
    assigned = vars(model).get("compute_loss")
    if assigned is None:
        return type(model).compute_loss
    return lambda _, *arguments, **named: assigned(*arguments, **named)


def replica_gather(replacement: Replacement) -> Patch:
    return replacing_in_step(tf.distribute.ReplicaContext, "all_gather", replacement)


def vectorized_texts(adjust: Callable[[Any], Any]) -> Patch:
    """Passes the result of each TextVectorization through `adjust`."""

    def adjusting(kind: Any) -> Patch:
        plain = kind.call

        @wraps(plain)
        def call(layer: Any, *arguments: Any, **named: Any) -> Any:
            return adjust(plain(layer, *arguments, **named))

        return replacing_in_step(kind, "call", call)

    return together(map(adjusting, classes("layers.TextVectorization")))


def optimizer_apply(optimizer_or_class: object, replacement: Replacement) -> Patch:
    """Returns a patch that hands a step's gradients to `replacement`, in place of the optimizer.

    It takes an optimizer of Keras 3, or the class of one of tf_keras.
    """
    if hasattr(optimizer_or_class, "apply"):
        return replacing_in_step(optimizer_or_class, "apply", replacement)

    def apply_gradients(optimizer: Any, grads_and_vars: Any, *_: Any, **__: Any) -> Any:
        return replacement(optimizer, *zip(*grads_and_vars, strict=True))

    return replacing_in_step(optimizer_or_class, "apply_gradients", apply_gradients)


def loss_reduction(replacement: Replacement) -> Patch:
    """Replaces the function that reduces a loss's values.

    Only there are a loss's mask, weights and reduction all known.
    """
    own = replacing_in_step(_loss, "reduce_weighted_values", replacement)
    return together([own, legacy.loss_reduction(replacement)]) if (legacy := _legacy()) else own


def batch_moments(replacement: Replacement, rows: Callable[[], Any] | None = None) -> Patch:
    """Replaces how BatchNormalization computes a batch's mean and variance.

    Keras synchronises it only inside `strategy.run`. `rows` gives the whole batch's number of rows,
    which tf_keras needs.
    """
    own = replacing_in_step(keras.layers.BatchNormalization, "_moments", replacement)
    if rows and (legacy := _legacy()):
        return together([own, legacy.batch_moments(replacement, rows)])
    return own


@contextmanager
def scaled_activity_penalties(
    layers: Iterable[keras.Layer], factor: Callable[[tf.Tensor], tf.Tensor]
) -> Iterator[None]:
    """Multiplies each layer's activity penalty by `factor`, which gets the layer's output."""

    def scaled(regularizer: Replacement, output: tf.Tensor) -> tf.Tensor:
        penalty = regularizer(output)
        return penalty * tf.cast(factor(output), penalty.dtype) if output.shape.rank else penalty

    with ExitStack() as stack:
        for layer in layers:
            replacement = partial(scaled, layer.activity_regularizer)
            stack.enter_context(replacing(layer, "activity_regularizer", replacement))
        yield
