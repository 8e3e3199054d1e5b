"""A Keras that has changed what sparktf relies on is refused by name."""

import random
import re

import keras
import pytest
import tensorflow as tf
from keras.src.losses import loss

from sparktf import SparkTFError
from sparktf.backends.tensorflow.patches import checks, draws, steps
from sparktf.model import private_names


@pytest.fixture(autouse=True)
def unchecked():
    checks._check_all.cache_clear()
    yield
    checks._check_all.cache_clear()


def test_this_keras_passes_and_nothing_of_the_users_changes():
    before = random.getstate(), int(keras.layers.Dropout(0.1, seed=1).name.partition("_")[2] or 0)
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        checks.check_keras_and_tensorflow()
    assert random.getstate() == before[0]
    assert keras.layers.Dropout(0.1, seed=1).name == f"dropout_{before[1] + 1}"


def reduces_by_itself(patch):
    patch.setattr(
        keras.Loss, "__call__", lambda self, *given: tf.reduce_mean(self.call(*given[:2]))
    )


def reduces_otherwise(patch):
    patch.setattr(loss, "apply_mask", lambda weight, mask, **named: weight)


def bypasses_the_tape(patch):
    class Tape(tf.GradientTape):
        gradient = steps.plain_gradient

    patch.setattr(tf, "GradientTape", Tape)
    patch.setattr(steps, "gradient", lambda new: steps.replacing(Tape.__base__, "gradient", new))


def normalises_by_itself(patch):
    patch.setattr(
        keras.layers.BatchNormalization, "call", lambda self, x: x * self.gamma + self.beta
    )


def bypasses_apply(patch):
    patch.setattr(keras.optimizers.SGD, "apply_gradients", lambda self, pairs: None)


def renames_exclusions(patch):
    patch.setattr(keras.optimizers.SGD, "exclude_from_weight_decay", lambda self, *given: None)


def draws_by_itself(patch):
    patch.setattr(keras.random, "dropout", lambda x, rate, seed: x)


def draws_other_numbers(patch):
    patch.setitem(draws.PLAIN, "uniform", lambda shape, *given, **named: tf.zeros(shape))


def renames_the_function(patch):
    def update_state(self, y_true, y_pred):
        keras.metrics.Mean.update_state(self, tf.abs(y_true - y_pred))

    patch.setattr(keras.metrics.MeanMetricWrapper, "update_state", update_state)


def renames_the_mask(patch):
    patch.setattr(checks, "masked", lambda tensor, mask: tensor)


def renames_layers(patch):
    patch.setattr(checks.internals, "all_layers", lambda model: model._every_layer())


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (reduces_by_itself, "reduce_weighted_values"),
        (reduces_otherwise, "reduce_weighted_values"),
        (bypasses_the_tape, "GradientTape.gradient"),
        (normalises_by_itself, "BatchNormalization._moments"),
        (bypasses_apply, "Optimizer.apply"),
        (renames_exclusions, "_exclude_from_weight_decay"),
        (draws_by_itself, "keras.random"),
        (draws_other_numbers, "stateless_uniform"),
        (renames_the_function, "MeanMetricWrapper._fn"),
        (renames_the_mask, "_keras_mask"),
        (renames_layers, "_flatten_layers"),
    ],
)
def test_a_changed_name_is_refused(monkeypatch, change, name):
    change(monkeypatch)
    with pytest.raises(
        SparkTFError, match=rf"Keras {keras.__version__} .*{re.escape(name)}, which"
    ):
        checks.check_keras_and_tensorflow()


@pytest.mark.parametrize("name", ["keras.src.moved:thing", "keras.src.losses.loss:moved"])
def test_a_missing_name_is_refused(name):
    with pytest.raises(SparkTFError, match=r"moved.*is gone. Upgrade sparktf, or run pip install"):
        private_names.find(name)
