"""What a seed fixes is the same for every number of workers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from keras.optimizers import SGD

from tests.support.custom_models import WorstError
from tests.support.faults import Fault
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(180)


def assert_same_fit(outcome, other):
    assert not other.error, other.error
    assert_trained_as(outcome, other.weights[0], other.histories[0])


def broken_and_resumed(ranks, make, rows, folder, first, second):
    """Fails within its second epoch, and goes on. `first` and `second` are for `ranks.fit`."""
    fault = Fault(folder / "failed", lambda: 1 / 0, epoch=1, batch=2)
    first["conf"] = {"spark.sparktf.checkpointSeconds": "0"} | first.get("conf", {})
    fits = [make().setParams(callbacks=[fault]) for _ in range(2)]
    assert "ZeroDivisionError" in ranks.fit(fits[0], rows, run=folder, **first).error
    assert list(folder.glob("checkpoint*"))
    return ranks.fit(fits[1], rows, run=folder, **second)


def test_shuffled_rows_beyond_the_cache_give_one_model_also_after_it_has_grown(ranks, tmp_path):
    def make(seed=1):
        keras.utils.set_random_seed(1)
        model = dense(layers.Dense(5, "tanh"), layers.Dropout(0.3), layers.BatchNormalization())
        return quiet(model, seed=seed, shuffle=True, batch_size=64, epochs=2, validation_split=0.2)

    rows, small = table(1500), {"spark.sparktf.cacheSize": "8k"}
    alone = ranks.fit(make(), rows, 1, conf=small)
    assert_same_fit(ranks.fit(make(), rows, 3, conf=small), alone)
    first, second = {"workers": 2, "conf": small}, {"workers": 1}
    assert_same_fit(broken_and_resumed(ranks, make, rows, tmp_path, first, second), alone)
    other = ranks.fit(make(seed=2), rows, 1, conf=small)
    assert np.abs(other.weights[0][0] - alone.weights[0][0]).max() > 1e-3


class Noisy(layers.Layer):
    def call(self, x):
        shape = tf.shape(x)
        x = tf.nn.dropout(x + tf.random.normal(shape), 0.2) + tf.random.truncated_normal([4])
        x += tf.cast(tf.random.uniform(shape, 0, 2, tf.int32), x.dtype) * tf.random.uniform([])
        x += tf.cast(tf.random.categorical(tf.stop_gradient(x), 1), x.dtype)
        return x + tf.random.gamma(shape, 2.0) / 9


class NoisyAcrossRows(layers.Layer):
    def call(self, x):
        return x + tf.gather(x, tf.random.shuffle(tf.range(tf.shape(x)[0]))) / 9


def augmented(columns, training=False):
    images = tf.reshape(tf.cast(columns["features"], tf.float32), [-1, 2, 2, 1])
    if training:
        images = tf.image.random_brightness(tf.image.random_flip_left_right(images), 0.1)
        # With one seed they flip alike, so this adds nothing. Otherwise the fit would diverge.
        one, other = (tf.image.random_flip_up_down(images, seed=5) for _ in range(2))
        images = one + 1e30 * (one - other)
    return tf.reshape(images, [-1, 4])


def row_by_row(columns, training=False):
    rows = tf.cast(columns["features"], tf.float32)
    return tf.map_fn(lambda row: row * tf.random.uniform([]), rows) if training else rows


@pytest.mark.parametrize(
    ("layer", "preprocess", "coupled"),
    [(Noisy, augmented, ""), (NoisyAcrossRows, row_by_row, "preprocess, 'noisy', ")],
)
def test_tf_random_gives_one_model_on_any_workers_and_after_a_resume(
    ranks, tmp_path, layer, preprocess, coupled
):
    def make(seed=1):
        model = dense(layer(name="noisy"), optimizer=SGD(0.01), metrics=[WorstError()])
        return quiet(model, preprocess=preprocess, seed=seed, batch_size=12, epochs=2)

    alone, divided = (ranks.fit(make(), table(50), workers) for workers in (1, 3))
    assert_same_fit(divided, alone)
    assert divided.coupled.endswith(f"batch: {coupled}'worst'.")
    first, second = {"workers": 2}, {"workers": 3}
    assert_same_fit(broken_and_resumed(ranks, make, table(50), tmp_path, first, second), alone)
    assert ranks.fit(make(seed=2), table(50), 1).histories != alone.histories


def test_an_elastic_transform_keeps_each_rows_own_image(ranks):
    """No distortion changes an image of one colour, so the loss is zero unless it is another's."""
    shades = np.linspace(0, 1, 8, dtype="float32")
    rows = {"features": shades[:, None, None, None] * np.ones((4, 4, 1)), "label": shades}
    stack = [layers.RandomElasticTransform(value_range=(0, 1)), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((4, 4, 1)), *stack, layers.Dense(1, None, False, "ones")])
    model.compile(SGD(0.0), "mae")

    outcome = ranks.fit(quiet(model), rows, 2)

    assert not outcome.error, outcome.error
    assert outcome.histories[0]["loss"] == pytest.approx([0], abs=1e-5)


@pytest.mark.usefixtures("worker_here")
def test_seed_alone_fixes_dropout_in_a_program_that_never_seeded_keras(spark, monkeypatch):
    monkeypatch.setattr("sparktf.backends.tensorflow.seeding.is_program_seeded", lambda: False)
    frame = frame_of(spark, table(48))

    def fitted(arbitrary, seed):
        keras.utils.set_random_seed(arbitrary)
        model = dense(layers.Dropout(0.5))
        return quiet(model, seed=seed).fit(frame).keras_model.get_weights()

    first = fitted(arbitrary=1, seed=7)
    assert_same_weights(fitted(arbitrary=2, seed=7), first, 0)
    assert np.abs(fitted(arbitrary=1, seed=8)[0] - first[0]).max() > 1e-3
