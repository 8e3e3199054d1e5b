"""What differs between the driver's process and a real worker's is carried, or is refused."""

import importlib
import os
import sys

import keras
import pytest
from keras import layers

from sparktf import SparkTFError
from tests.support.models import assert_same_weights, column, dense, frame_of, quiet, table

ROWS = table(24)

SCALING = """
import keras
FACTOR = 1.0

class Scaling(keras.Layer):
    def call(self, x):
        return keras.ops.normalize(x) * FACTOR + keras.config.epsilon() {}
"""


def assert_as_in_keras(spark, given, model):
    frame = frame_of(spark, ROWS)
    fitted = quiet(given, batch_size=8).fit(frame)
    model.fit(ROWS["features"], ROWS["label"], 8, shuffle=False, verbose=0)
    assert_same_weights(fitted.keras_model.get_weights(), model.get_weights())
    scored = column(fitted.transform(frame), "prediction")
    assert_same_weights(scored, model(ROWS["features"])[:, 0])


def test_workers_have_the_drivers_settings_and_its_module_as_it_is_in_memory(
    spark, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text(SCALING.format(""))
    module = importlib.import_module("edited")
    module.FACTOR = 3.0
    (tmp_path / "edited.py").write_text(SCALING.format("+ 5"))
    before = keras.config.epsilon()
    keras.config.set_epsilon(0.5)
    try:
        model = dense(module.Scaling(), loss="mape")
        assert_as_in_keras(spark, model, model)
    finally:
        keras.config.set_epsilon(before)
        del sys.modules["edited"]


class ReadsEnvironment(keras.Layer):
    def call(self, x):
        return x * float(os.environ.get("ONLY_AT_THE_DRIVER", "1"))


def test_a_step_that_differs_on_a_worker_is_refused_with_its_line(spark, monkeypatch):
    monkeypatch.setenv("ONLY_AT_THE_DRIVER", "2")
    named = r"differs in its train_step, at .*reads_environment.*test_other_processes\.py, line"
    with pytest.raises(SparkTFError, match=named):
        quiet(dense(ReadsEnvironment())).fit(frame_of(spark, ROWS))


def test_a_function_that_builds_another_model_on_a_worker_gives_way_to_the_drivers(
    spark, monkeypatch
):
    def build(config):
        keras.utils.set_random_seed(1)
        activation = os.environ.get("ONLY_AT_THE_DRIVER", "relu")
        return dense(layers.Dense(3, activation))

    monkeypatch.setenv("ONLY_AT_THE_DRIVER", "tanh")
    assert_as_in_keras(spark, build, build({}))
