"""Scoring gives what the model's own `predict` gives, by every way that there is to score."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from sparktf import KerasModel, SparkTFError
from tests.support.models import assert_same_weights, column, frame_of, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")

ROWS = table(24)
X, Y = ROWS["features"], ROWS["label"]


@keras.saving.register_keras_serializable("own_prediction")
class OwnStep(keras.Model):
    def predict_step(self, batch):
        return ops.exp(super().predict_step(batch))


@keras.saving.register_keras_serializable("own_prediction")
class OwnPredict(keras.Model):
    def predict(self, x, **options):
        return super().predict(x / 2, **options) * 3


class ThroughNumPy(keras.Model):
    def predict(self, x, **options):
        return np.argsort(super().predict(np.asarray(x), **options), axis=0)


class WithPreprocessor(OwnPredict):
    def preprocessor(self, x):
        return x / 255


def of_kind(kind):
    given = keras.Input((4,))
    model = kind(given, layers.Dense(1)(given))
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("kind", [OwnStep, OwnPredict])
def test_every_way_to_score_agrees_with_predict(spark, tmp_path, kind):
    model, frame = of_kind(kind), frame_of(spark, ROWS)
    quiet(model, batch_size=8).fit(frame).save(tmp_path / "saved")
    model.fit(X, Y, 8, shuffle=False, verbose=0)
    loaded = KerasModel.load(tmp_path / "saved")
    loaded.register_udf("own_prediction")
    for name in ("exported", "exported.keras"):
        loaded.export(str(tmp_path / name))
    exported = tf.saved_model.load(str(tmp_path / "exported"))

    for found in (
        column(loaded.transform(frame), "prediction"),
        column(KerasModel(model=model).transform(frame), "prediction"),
        column(frame.selectExpr("own_prediction(features).prediction p"), "p"),
        loaded.keras_model.predict(X, verbose=0),
        exported.serve(X),
        keras.saving.load_model(tmp_path / "exported.keras").predict(X, verbose=0),
    ):
        assert_same_weights(np.ravel(found), np.ravel(model.predict(X, verbose=0)))
    loss = model.evaluate(X, Y, verbose=0)
    assert loaded.evaluate(frame)["loss"] == pytest.approx(loss, 1e-5)


@pytest.mark.parametrize(
    ("kind", "message"),
    [(ThroughNumPy, r"overrides predict\(\)"), (WithPreprocessor, "applies its `preprocessor`")],
)
def test_a_predict_that_cannot_be_followed_is_refused(spark, kind, message):
    with pytest.raises(SparkTFError, match=message):
        KerasModel(model=of_kind(kind)).transform(frame_of(spark, ROWS))


def test_an_export_that_would_predict_something_else_is_refused(tmp_path):
    model = of_kind(keras.Model)
    model.predict_step = lambda batch: ops.exp(model(batch))
    wrapped = KerasModel(model=model)
    with pytest.raises(SparkTFError, match=r"would lack Functional\.predict_step"):
        wrapped.export(str(tmp_path / "model.keras"))
    wrapped.export(str(tmp_path / "model"))
    exported = tf.saved_model.load(str(tmp_path / "model"))
    assert_same_weights(exported.serve(X), model.predict(X, verbose=0))


def test_samples_are_independent_across_rows_tasks_and_calls(spark):
    given = keras.Input((4,))
    dropped = layers.Dropout(0.5, seed=1)(layers.Dense(64)(given), training=True)
    wrapped = KerasModel(model=keras.Model(given, layers.Dense(1)(dropped)))
    rows = spark.range(0, 100, 1, 4).selectExpr("array(1f, 1f, 1f, 1f) features")
    drawn = [column(wrapped.transform(rows), "prediction") for _ in range(2)]
    assert len(np.unique(drawn)) > 195  # two may round to the same float


def test_the_columns_of_a_row_come_from_one_sample(spark):
    given = keras.Input((4,))
    noisy = layers.GaussianNoise(1.0)(given / 10, training=True)
    model = keras.Model(given, layers.Dense(1, "sigmoid")(noisy))
    model.compile("sgd", "binary_crossentropy")
    scored = KerasModel(model=model).transform(frame_of(spark, ROWS))
    rows = scored.select("probability", "prediction").collect()
    assert [row.probability[1] > 0.5 for row in rows] == [row.prediction == 1 for row in rows]
