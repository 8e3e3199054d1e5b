"""Tries the private names and the patches that training relies on.

A name can stay and yet do something else, so each check watches it at work. They use no global
seed and no automatic layer names, and what they patch still does its job for other threads.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import philox
from sparktf.backends.tensorflow.internals import masked
from sparktf.backends.tensorflow.patches import draws, steps
from sparktf.backends.tensorflow.patches.replacing import Patch, Replacement
from sparktf.backends.tensorflow.patches.scoring import Scoring, scoring
from sparktf.errors import SparkTFError
from sparktf.model import keras_internals as internals
from sparktf.model import state_access
from sparktf.model.keras_versions import Variable
from sparktf.model.private_names import unsupported

Call = tuple[tuple[Any, ...], dict[str, Any]]


_lock = threading.Lock()


def check_keras_and_tensorflow() -> None:
    """Raises an error with the first private name of Keras or TensorFlow that has changed.

    Once the checks have passed, they do not run again in this process.
    """
    # In a new thread, which none of the caller's scopes and strategies reach.
    with _lock, ThreadPoolExecutor(1) as thread:
        thread.submit(_check_all).result()


@functools.cache
def _check_all() -> None:
    trial = _Trial()
    for name, check in _CHECKS.items():
        try:
            with tf.device("/CPU:0"):
                holds = check(trial)
        except SparkTFError:
            raise
        except Exception as error:
            raise unsupported(name, f"now fails ({type(error).__name__}: {error})") from error
        if not holds:
            raise unsupported(name, "no longer does what it did")


class _Trial:
    """A tiny model, and what passed through each patch during one step of it."""

    def __init__(self) -> None:
        self.calls: dict[str, list[Call]] = {}

    @functools.cached_property
    def model(self) -> keras.Model:
        named = {"dtype": "float32"}
        x = keras.Input((1,), name="x", **named)
        self.normalization = keras.layers.BatchNormalization(name="a", **named)
        dropout = keras.layers.Dropout(0.5, seed=1, name="b", **named)
        model = keras.Model(x, [self.normalization(x), dropout(x)], name="trial")
        optimizer = keras.optimizers.SGD(weight_decay=0.1, name="trial")
        optimizer.exclude_from_weight_decay([model.weights[1]], ["gamma"])
        model.compile(optimizer, ["mse", "mse"], jit_compile=False, auto_scale_loss=False)
        return model

    def step(self) -> bool:
        model, rows = self.model, tf.constant([[1.0], [3.0]])
        optimizer = type(model.optimizer)
        with (
            self._watching("gradient", steps.gradient, steps.plain_gradient),
            self._watching("mean", steps.mean_update, steps.plain_mean_update),
            self._watching("reduction", steps.loss_reduction, steps.plain_loss_reduction),
            self._watching("moments", steps.batch_moments, steps.plain_batch_moments),
            self._watching(
                "apply", functools.partial(steps.optimizer_apply, optimizer), optimizer.apply
            ),
        ):
            return "loss" in model.train_step((rows, [rows, rows]))

    def _watching(
        self, key: str, patch: Callable[[Replacement], Patch], plain: Replacement
    ) -> Patch:
        calls = self.calls.setdefault(key, [])

        def watch(*arguments: Any, **named: Any) -> Any:
            calls.append((arguments, named))
            return plain(*arguments, **named)

        return patch(watch)


def _gradients_pass_the_tape(trial: _Trial) -> bool:
    sources = [arguments[2] for arguments, _ in trial.calls["gradient"]]
    weights = trial.model.trainable_weights
    is_seen = any(list(map(id, each)) == list(map(id, weights)) for each in sources)
    return is_seen and all(isinstance(weight, Variable) for weight in weights)


def _losses_are_reduced_in_one_place(trial: _Trial) -> bool:
    expected = ["values", "sample_weight", "mask", "reduction", "dtype"]
    if list(inspect.signature(steps._loss_reduction).parameters) != expected:
        return False
    # A mean is over the rows that the mask keeps, whatever their weights.
    mean = steps.plain_loss_reduction(
        [1.0, 2.0, 4.0], [1.0, 3.0, 1.0], [True, True, False], dtype="float32"
    )
    return len(trial.calls["reduction"]) >= 2 and abs(float(mean) - 3.5) < 1e-3


def _statistics_come_from_moments(trial: _Trial) -> bool:
    moments = steps.plain_batch_moments(trial.normalization, tf.constant([[1.0], [5.0]]), None)
    return bool(trial.calls["moments"]) and [float(each[0]) for each in moments] == [3, 4]


def _output_losses_are_known(trial: _Trial) -> bool:
    """Checks that the tracker of each output's loss is found. Keras 3.2 does not report them."""
    reported = trial.model.get_metrics_result().keys() - {"loss"}
    return reported == {each.name for each in internals.output_loss_trackers(trial.model)}


def _seeds_are_found(trial: _Trial) -> bool:
    return sum(map(internals.is_seed_state, trial.model.variables)) == 1


def _draws_pass_the_stateless_functions(trial: _Trial) -> bool:
    seen = []

    def uniform(*arguments: Any, **named: Any) -> Any:
        seen.append(arguments)
        return draws.PLAIN["uniform"](*arguments, **named)

    with draws.stateless_draws(uniform=uniform):
        keras.random.uniform((2,), seed=1)
        keras.random.dropout(tf.ones(2), 0.5, seed=1)
    return len(seen) >= 2


def _a_stretch_of_a_draw_is_known(trial: _Trial) -> bool:
    stretch = philox.uniform([1, 2], 5, tf.constant([3], tf.int64), tf.float32)
    return bool(tf.reduce_all(stretch == draws.PLAIN["uniform"]([8], [1, 2])[5:]))


def _values_of_a_metric_can_be_replaced(trial: _Trial) -> bool:
    metric, rows = keras.metrics.MeanAbsoluteError("trial", "float32"), tf.constant([[1.0]])

    def doubled(call: Scoring) -> Any:
        return call.with_values(2 * call.values()) if call.part is metric else call()

    with scoring((), doubled):
        metric.update_state(rows, 4 * rows)
    return float(metric.result()) == 6


def _masks_reach_losses(trial: _Trial) -> bool:
    predicted = masked(tf.constant([[1.0], [3.0]]), tf.constant([True, False]))
    loss = keras.losses.MeanAbsoluteError("sum", "trial")
    return float(loss(tf.zeros((2, 1)), predicted)) == 1


def _optimized_variables_are_known(trial: _Trial) -> bool:
    found = state_access.optimized_variables(trial.model.optimizer, trial.model.weights)
    return list(map(id, found)) == list(map(id, trial.model.trainable_weights))


def _exclusions_are_known(trial: _Trial) -> bool:
    found = internals.decay_exclusions(trial.model.optimizer, trial.model.weights)
    return found == ([1], ["gamma"])


_CHECKS: dict[str, Callable[[_Trial], bool]] = {
    "keras.Layer._flatten_layers": lambda trial: len(internals.all_layers(trial.model)) == 4,
    "keras.Model.train_step": _Trial.step,
    "tf.GradientTape.gradient": _gradients_pass_the_tape,
    "keras.Optimizer.apply": lambda trial: bool(trial.calls["apply"]),
    "keras.metrics.Mean.update_state": lambda trial: bool(trial.calls["mean"]),
    "keras.src.losses.loss.reduce_weighted_values": _losses_are_reduced_in_one_place,
    "keras.layers.BatchNormalization._moments": _statistics_come_from_moments,
    "keras.Model._compile_loss": _output_losses_are_known,
    "keras.Model._compile_config": lambda trial: bool(internals.last_compilation(trial.model)),
    "keras.random.SeedGenerator.state": _seeds_are_found,
    "keras.random": _draws_pass_the_stateless_functions,
    "tf.random.stateless_uniform": _a_stretch_of_a_draw_is_known,
    "keras.metrics.MeanMetricWrapper._fn": _values_of_a_metric_can_be_replaced,
    "keras.KerasTensor._keras_mask": _masks_reach_losses,
    "keras.Optimizer._trainable_variables": _optimized_variables_are_known,
    "keras.Optimizer._exclude_from_weight_decay": _exclusions_are_known,
}
