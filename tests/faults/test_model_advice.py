"""What the errors of a KerasModel advise works."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from sparktf import KerasModel, SparkTFError
from tests.support import custom_models as custom
from tests.support.models import assert_same_weights, column, dense, frame_of, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")

ROWS = table(6)
X = ROWS["features"]


def assert_scores_as(network, model, spark):
    scored = column(model.transform(frame_of(spark, ROWS)), "prediction")
    np.testing.assert_allclose(scored.ravel(), np.ravel(network(X)), atol=1e-5)


def test_a_model_without_inputs_is_wrapped_and_compiled(spark):
    network, inputs, frame = custom.Subclassed(), keras.Input((4,)), frame_of(spark, ROWS)
    with pytest.raises(SparkTFError, match=r"Wrap it as keras.Model\(inputs, model\(inputs\)\)"):
        KerasModel(model=network)
    model = KerasModel(model=keras.Model(inputs, network(inputs)))
    assert_scores_as(network, model, spark)

    with pytest.raises(SparkTFError, match="Compile its keras_model and wrap that"):
        model.evaluate(frame)
    model.keras_model.compile(loss="mae")
    loss = KerasModel(model=model.keras_model).evaluate(frame)["loss"]
    assert loss == pytest.approx(np.abs(network(X)[:, 0] - ROWS["label"]).mean(), rel=1e-5)


def test_what_a_keras_file_cannot_hold_is_exported_as_a_saved_model(spark, tmp_path):
    network = dense(layers.Lambda(lambda x: x * 2))
    estimator = quiet(network, preprocess=lambda columns: columns["features"] + 1)
    model = estimator.fit(frame_of(spark, ROWS))
    with pytest.raises(SparkTFError, match="Export a SavedModel by giving a path without that"):
        model.export(tmp_path / "model.keras")
    model.export(tmp_path / "model")
    served = tf.saved_model.load(str(tmp_path / "model"))
    found = served.serve({"features": X.astype("float64")})
    np.testing.assert_allclose(found, model.keras_model(X + 1), atol=1e-5)


def test_a_vocabulary_is_exported_as_a_keras_file(tmp_path):
    lookup = layers.IntegerLookup(output_mode="one_hot")
    lookup.adapt([5, 7, 7])
    model = KerasModel(model=keras.Sequential([keras.Input((1,), dtype="int64"), lookup]))
    with pytest.raises(SparkTFError, match=r"Export it as \.keras"):
        model.export(tmp_path / "model.h5")
    model.export(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].get_vocabulary() == [-1, 7, 5]


def test_a_model_without_a_config_gets_its_weights_from_the_saved_arrays(
    spark, tmp_path, monkeypatch
):
    class Applies(layers.Layer):
        def __init__(self, held):
            super().__init__()

        def call(self, x):
            return x

    def build(config):
        return dense(Applies(object()))

    model = quiet(build({})).fit(frame_of(spark, ROWS))
    model.save(tmp_path / "model")
    assert_same_weights(KerasModel.load(tmp_path / "model").keras_model(X), model.keras_model(X))
    monkeypatch.setattr("sparktf.backends.tensorflow.copying.snapshot.VERSIONS", "others")
    loaded, network = KerasModel.load(tmp_path / "model"), build({})
    with pytest.raises(SparkTFError, match=r"set_weights\(\) with the arrays in /") as raised:
        loaded.keras_model(X)
    with np.load(str(raised.value).split()[-1].removesuffix(".")) as arrays:
        network.set_weights(list(arrays.values()))
    assert_same_weights(network.get_weights(), model.keras_model.get_weights(), 0)


def test_layers_are_thawed_between_two_fits(spark):
    network, frame = dense(), frame_of(spark, ROWS)
    network.layers[0].trainable = False
    first = quiet(network).fit(frame).keras_model
    network.fit(X, ROWS["label"], verbose=0)
    for each in (first, network):
        each.layers[0].trainable = True
        each.compile(keras.optimizers.SGD(0.1), "mse")
    second = quiet(first).fit(frame).keras_model
    network.fit(X, ROWS["label"], verbose=0)
    assert_same_weights(second.get_weights(), network.get_weights())
