"""Two objects have the same description if they are the same model, and only then."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.proof.description import Fact, first_missing, summary_of
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from tests.support import mutations
from tests.support.models import dense

_BATCH = tf.TensorSpec([None, 4]), tf.TensorSpec([None, 1])
BATCHES = BatchSpecs({"train_step": _BATCH, "predict": _BATCH[0]})


def difference(one, other, batches=BATCHES):
    return steps.describe(one, batches).difference(steps.describe(other, batches))


@pytest.mark.parametrize("name", mutations.MUTATIONS)
def test_a_change_shows_and_a_copy_has_it(name):
    mutations.MUTATIONS[name](changed := dense())
    assert difference(changed, dense())
    assert difference(changed, ModelSource.of(changed).load()) is None


def test_names_and_earlier_calls_play_no_part():
    def make():
        return dense(layers.Dropout(0.1), layers.BatchNormalization(), optimizer="adam")

    used = make()
    used.evaluate(np.ones((2, 4)), np.ones(2), verbose=0)
    assert difference(used, make()) is None


def test_the_wiring_counts():
    def make(order):
        keras.utils.set_random_seed(1)
        given = keras.Input((4,))
        return keras.Model(given, layers.Subtract()([given[:, :1], given[:, 1:2] ** 2][::order]))

    assert difference(make(1), make(-1), BATCHES.only("predict"))


def test_a_weight_counts_and_is_named():
    other = dense()
    other.layers[0].bias.assign([0, 0, 0, 0, 1e-3])
    assert "bias" in difference(dense(), other)


@pytest.mark.parametrize(
    ("kind", "dtype", "words"),
    [(layers.StringLookup, tf.string, ["a", "b"]), (layers.IntegerLookup, tf.int64, [7, 8])],
)
def test_a_vocabulary_counts(kind, dtype, words):
    def make(vocabulary):
        return keras.Sequential([keras.Input((1,), dtype=dtype.name), kind(vocabulary=vocabulary)])

    batches = BatchSpecs({"predict": tf.TensorSpec([None, 1], dtype)})
    assert difference(make(words), make(words), batches) is None
    assert difference(make(words), make(words[::-1]), batches)


class Eager(keras.Layer):
    factor = 1.0

    def call(self, x):
        return x * self.factor * float(np.max(x))

    def compute_output_shape(self, shape):
        return shape


def test_attributes_stand_in_for_a_step_that_cannot_be_traced():
    one, other = (dense(Eager(), run_eagerly=True) for _ in range(2))
    assert difference(one, other) is None
    other.layers[0].factor = 2.0
    assert "Eager.factor" in difference(one, other)


@given(st.integers(1, 20_000), st.integers(0, 100))
def test_a_sketch_passes_over_rounding_and_not_over_one_changed_value(size, seed):
    def facts(array):
        return [Fact(*summary_of(array), "here")]

    random = np.random.default_rng(seed)
    values = random.uniform(1, 2, size).astype("float32")
    changed = values.copy()
    changed[random.integers(size)] += 0.1
    assert first_missing(facts(values), facts(np.nextafter(values, 3))) is None
    assert first_missing(facts(values), facts(changed))


def test_describing_lookups_logs_no_failure():
    code = """if True:
        import keras, tensorflow as tf
        from sparktf.backends.tensorflow.proof import attributes, steps
        from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs

        text = keras.Input((), dtype="string")
        lookups = [keras.layers.StringLookup(vocabulary=each) for each in (None, ["a", "b"])]
        model = keras.Model(text, [each(text) for each in lookups])
        steps.describe(model, BatchSpecs({"predict": tf.TensorSpec([None], tf.string)}))
        attributes.facts_of(model, "training")
    """
    variables = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True)
    assert done.returncode == 0 and b"OP_REQUIRES failed" not in done.stderr, done.stderr
