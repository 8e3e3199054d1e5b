"""All of Orca's Estimator that needs no worker."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from sparktf import SparkTFError
from sparktf.copying.state import ModelState
from sparktf.orca import Estimator

X = np.random.default_rng(0).normal(size=(6, 2)).astype("float32")
Y = X[:, :1] * 2
ROWS = tf.data.Dataset.from_tensor_slices((X, Y))


def regressor(config=None):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae"], run_eagerly=True)
    return model


class Bare(keras.Model):
    def __init__(self, unsaved):
        super().__init__()
        self.dense = keras.layers.Dense(1)

    def call(self, x):
        return self.dense(x)


def bare(config=None):
    model = Bare(object())
    model.compile(keras.optimizers.Adam(0.1), "mse", run_eagerly=True)
    return model


@pytest.fixture(scope="module")
def shared():
    return Estimator.from_keras(model_creator=regressor)


def assert_trains_alike(found, expected):
    for model in (found, expected):
        model.train_on_batch(X, Y)
    assert found.optimizer.iterations.numpy() == 2
    np.testing.assert_allclose(found.get_weights()[0], expected.get_weights()[0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "save_format", "start"),
    [
        ("m.keras", None, b"PK"),
        ("m.h5", None, b"\x89HDF"),
        ("new/m", "h5", b"\x89HDF"),
        ("m.ckpt", None, None),
    ],
)
def test_each_format_loads_as_a_model_that_trains_on(tmp_path, name, save_format, start):
    model, path = regressor(), tmp_path / name
    model.train_on_batch(X, Y)
    Estimator.from_keras(keras_model=model).save(path, save_format=save_format)
    loaded = Estimator.from_keras()
    loaded.load(path)

    if start:
        assert path.read_bytes().startswith(start)
    else:
        served = tf.saved_model.load(path)
        np.testing.assert_allclose(served.serve(X), model(X), atol=1e-6)
    assert_trains_alike(loaded.get_model(), model)


def test_a_model_without_a_config_comes_back_through_its_creator(tmp_path):
    saved, loaded = (Estimator.from_keras(model_creator=bare) for _ in range(2))
    saved.get_model().train_on_batch(X, Y)
    saved.save(tmp_path / "m")
    loaded.load(tmp_path / "m")

    assert_trains_alike(loaded.get_model(), saved.get_model())
    with pytest.raises(SparkTFError, match="model_creator"):
        Estimator.from_keras().load(tmp_path / "m")
    with pytest.raises(SparkTFError, match="may need a get_config"):
        saved.save(tmp_path / "m.keras")


def test_a_newer_format_is_refused(shared, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sparktf.orca.model_files.FORMAT_VERSION", 99)
        shared.save_keras_model(tmp_path / "m")
    with pytest.raises(SparkTFError, match=r"format version 99.*Upgrade sparktf"):
        shared.load(tmp_path / "m")


def test_the_state_covers_several_optimizers():
    def pair():
        model = regressor()
        model.other = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam())
        return model

    model, copy = pair(), pair()
    model.other.apply([tf.ones(1)], model.weights[1:])
    ModelState.of(model).restore(copy)

    assert not copy.optimizer.built
    for own, other in zip(copy.other.variables, model.other.variables, strict=True):
        np.testing.assert_array_equal(own, other)


def test_weights_under_any_name(shared, tmp_path):
    other = Estimator.from_keras(model_creator=regressor)
    shared.save_weights(tmp_path / "weights")
    other.load_weights(tmp_path / "weights")

    np.testing.assert_array_equal(other.predict(X), shared.predict(X))
    wider = Estimator.from_keras(keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]))
    with pytest.raises(SparkTFError, match="Cannot load weights"):
        wider.load_weights(tmp_path / "weights")


def test_files_that_cannot_be_used(shared, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for action, message in [
        (lambda: shared.save(tmp_path), "holds other files"),
        (lambda: shared.save(tmp_path / "m.h5", save_format="tf"), "contradicts"),
        (lambda: shared.load(tmp_path), "not written by"),
        (lambda: shared.load(tmp_path / "notes"), "neither"),
        (lambda: shared.load(tmp_path / "absent"), "does not exist"),
    ]:
        with pytest.raises(SparkTFError, match=message):
            action()


def test_predictions_come_back_in_the_form_of_the_data(shared):
    expected = shared.get_model()(X).numpy()
    frame = pd.DataFrame(X, columns=["a", "b"], index=range(10, 16))
    shards = shared.predict([{"x": X[:0]}, {"x": X, "id": 1}])
    scored = shared.predict(frame[["b", "a"]], feature_cols=["a", "b"])

    for found in (
        shared.predict(X, batch_size=4),
        shared.predict(ROWS, batch_size=4),
        shared.predict(lambda config, size: ROWS.repeat().batch(size), 3, steps=2),
        np.concatenate([shard["prediction"] for shard in shards]),
        np.stack(scored["prediction"].tolist()),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert (shards[1]["id"], list(scored.index)) == (1, list(frame.index))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (ROWS, {"initial_epoch": 1}, "no option initial_epoch"),
        (ROWS, {"epochs": 0}, "`epochs` must be"),
        (ROWS.repeat(), {}, "needs steps_per_epoch"),
        (ROWS, {"validation_data": ROWS.repeat()}, "needs validation_steps"),
        (ROWS, {"validation_steps": 1}, "without validation_data"),
        (ROWS, {"validation_data": X}, "arranged like data"),
        (ROWS, {"feature_cols": ["a"]}, "only for Spark and pandas"),
        (ROWS.batch(2), {}, "batched already"),
        (ROWS.take(0), {}, "is empty"),
        (ROWS.map(lambda x, y: tf.sparse.from_dense(x)), {}, "dense tensors"),
        (lambda config, size: X, {}, "must return a tf.data.Dataset"),
        (lambda config, size: tf.data.Dataset.range(3), {}, "must return batches"),
        (X, {}, "needs labels"),
        ((X, Y[1:]), {}, "same number of rows"),
        ({"features": X}, {}, "A NumPy shard is"),
        ([], {}, "at least one shard"),
        ("rows.csv", {}, "not str"),
        (pd.DataFrame({"a": [1]}), {}, "needs feature_cols"),
        (pd.DataFrame({"a": [1]}), {"feature_cols": ["b"]}, "no column 'b'"),
    ],
)
def test_bad_data(shared, data, options, message):
    with pytest.raises(SparkTFError, match=message):
        shared.fit(data, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_creator": regressor, "backend": "ray"}, '`backend` must be "spark"'),
        ({"model_creator": regressor, "model_dir": "x"}, "no option model_dir"),
        ({"model_creator": lambda config: None}, "must return a Keras model"),
        ({"keras_model": regressor}, "keras_model must be"),
        ({"model_creator": regressor, "workers_per_node": 0}, "at least 1"),
        ({}, "There is no model"),
    ],
)
def test_bad_estimators(options, message):
    with pytest.raises(SparkTFError, match=message):
        Estimator.from_keras(**options).get_model()


@pytest.mark.parametrize(
    ("loss", "metrics"),
    [("mse", None), ("mae", ["mse"]), ("binary_crossentropy", ["accuracy", "auc"])],
)
def test_an_h5_file_holds_a_loss_and_metrics_that_were_given_by_name(tmp_path, loss, metrics):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.1), loss, metrics=metrics)
    Estimator.from_keras(keras_model=model).save(tmp_path / "m.h5")

    loaded, labels = keras.saving.load_model(tmp_path / "m.h5"), (Y > 0).astype("float32")
    expected = model.evaluate(X, labels, verbose=0)
    assert loaded.evaluate(X, labels, verbose=0) == pytest.approx(expected)
