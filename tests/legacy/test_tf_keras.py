"""What is particular to tf_keras. `make test-tf-keras` runs the core tests on its models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tf_keras
from tf_keras import layers, optimizers

from sparktf import KerasModel, SparkTFError
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.copying.user_code import PackedCode
from sparktf.model import libraries
from sparktf.orca import Estimator
from sparktf.store.location import Location
from tests.support.faults import Fault, kill_worker
from tests.support.models import assert_same_weights, column, dense, frame_of, quiet, table

ROWS = table(50)
FILES = Path(__file__).parents[1] / "fixtures/keras-2"
EXPECTED = {k: np.array(v) for k, v in json.loads((FILES / "expected.json").read_text()).items()}


class LegacyFault(tf_keras.callbacks.Callback):
    def __init__(self, fault):
        super().__init__()
        self.on_epoch_begin = fault.on_epoch_begin
        self.on_train_batch_begin = fault.on_train_batch_begin


def network(*middle, optimizer="sgd"):
    tf_keras.utils.set_random_seed(1)
    hidden = [layers.Dense(5, "tanh", input_shape=(4,), name="hidden"), *middle]
    model = tf_keras.Sequential([*hidden, layers.Dense(1, "sigmoid")])
    model.compile(optimizer, "binary_crossentropy", ["accuracy"])
    return model


def test_random_layers_do_not_depend_on_the_workers_or_on_a_loss(spark, tmp_path):
    def estimator(*callbacks, **params):
        random = [layers.BatchNormalization(), layers.Dropout(0.5), layers.GaussianNoise(0.3)]
        model = network(*random, optimizer=optimizers.legacy.SGD(0.1, 0.9))
        slowing = tf_keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        return quiet(model, epochs=3, batch_size=8, callbacks=[slowing, *callbacks], **params)

    frame, kill = frame_of(spark, ROWS), Fault(tmp_path / "killed", kill_worker, 2, 3, rank=1)
    alone, broken = estimator().fit(frame), estimator(LegacyFault(kill), num_workers=3).fit(frame)

    assert kill.marker.exists() and isinstance(broken.keras_model, tf_keras.Model)
    assert_same_weights(broken.keras_model.get_weights(), alone.keras_model.get_weights())
    assert broken.history == {
        name: pytest.approx(each, 1e-5) for name, each in alone.history.items()
    }


@pytest.mark.usefixtures("worker_here")
@pytest.mark.parametrize("generation", [optimizers, optimizers.legacy], ids=["newer", "older"])
def test_a_model_trains_on_with_its_optimizer_and_frozen_layers(spark, tmp_path, generation):
    own = network(layers.Dense(3, trainable=False), optimizer=generation.Adam(0.01))
    frame, given = frame_of(spark, ROWS), {"x": ROWS["features"], "y": ROWS["label"], "verbose": 0}
    own.fit(**given)
    quiet(own).fit(frame).save(tmp_path / "model")

    model = quiet(KerasModel.load(tmp_path / "model")).fit(frame)

    own.fit(**given, epochs=2, shuffle=False)
    assert_same_weights(model.keras_model.get_weights(), own.get_weights())
    assert model.evaluate(frame) == pytest.approx(own.evaluate(**given, return_dict=True), 1e-5)
    hidden = column(KerasModel(model=model, output="hidden").transform(frame), "prediction")
    np.testing.assert_allclose(hidden, own.layers[0](ROWS["features"]), atol=1e-5)


@pytest.mark.usefixtures("worker_here")
def test_a_layer_may_branch_on_a_tensor(spark):
    class Branches(layers.Layer):
        def call(self, x):
            return x if len(x) > 0 else -x

    own, frame = network(Branches()), frame_of(spark, ROWS)
    scored = quiet(own).fit(frame).transform(frame)
    own.fit(ROWS["features"], ROWS["label"], shuffle=False, verbose=0)
    np.testing.assert_allclose(
        column(scored, "probability")[:, 1:], own(ROWS["features"]), atol=1e-5
    )


def test_mixing_the_two_is_refused(spark, no_workers):
    class Mixed(tf_keras.Model):
        def __init__(self):
            super().__init__()
            self.head = keras.layers.Dense(1)

    for estimator, message in [
        (
            quiet(network(), callbacks=[keras.callbacks.EarlyStopping()]),
            "EarlyStopping is of Keras 3",
        ),
        (quiet(dense(), callbacks=[tf_keras.callbacks.History()]), "History is of tf_keras"),
        (quiet(lambda config: Mixed()), "is of tf_keras, but its Dense is of Keras 3"),
        (quiet(network(), adapt=True), "takes only Keras 3's layers"),
    ]:
        with pytest.raises(SparkTFError, match=message):
            estimator.fit(frame_of(spark, ROWS))


def test_a_worker_without_tf_keras_says_so(tmp_path, monkeypatch):
    model, file = network(), Location.parse(str(tmp_path / "code"))
    sent = PackedCode(ModelSource.of(model), model).send(file, adapted=None)
    monkeypatch.setattr(libraries, "_LEGACY", "tf_keras_that_is_not_installed")
    with pytest.raises(SparkTFError, match=r"needs tf_keras, which \S+ on \S+ lacks.*`tf-keras`"):
        sent.open()


@pytest.mark.usefixtures("worker_here")
@pytest.mark.parametrize("name", ["mixed", "plain.h5"])
def test_orca_trains_on_what_keras_2_wrote(spark, name):
    rows = {"x": EXPECTED["x"].astype("float32"), "y": EXPECTED["y"]}
    if name == "mixed":
        rows["x"] = (rows["x"], EXPECTED["words"].astype(object))
    estimator = Estimator.from_keras(network() if name == "plain.h5" else None)
    estimator.load(FILES / name)
    before = estimator.predict({"x": rows["x"]})["prediction"]

    estimator.fit(rows, verbose=0)

    np.testing.assert_allclose(before, EXPECTED[name], atol=1e-6)
    after = estimator.predict({"x": rows["x"]})["prediction"]
    np.testing.assert_allclose(after, EXPECTED[f"{name}, trained on"], atol=1e-5)


@pytest.mark.full
def test_tensorflow_recommenders_with_the_variable_set_only_for_the_driver():
    program = [sys.executable, "-m", "tests.legacy.retrieval"]
    subprocess.run(program, env=os.environ | {"TF_USE_LEGACY_KERAS": "1"}, check=True)
