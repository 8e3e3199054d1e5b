"""Augmentation, rows that fail to decode, and scoring with a part of a model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from sparktf import KerasEstimator, KerasModel, SparkTFError
from tests.support.faults import Fault, kill_worker
from tests.support.models import assert_same_weights, column, frame_of, quiet

PIXELS = np.random.default_rng(0).integers(0, 256, (41, 4, 4, 3), dtype="uint8")
LABELS = PIXELS.mean(axis=(1, 2, 3)) / 255
FILES = [tf.io.encode_png(each).numpy() for each in PIXELS]


def decoded(columns):
    def decode(file):
        return tf.ensure_shape(tf.io.decode_png(file, 3), (4, 4, 3))

    return (
        tf.cast(tf.map_fn(decode, columns["file"], fn_output_signature=tf.uint8), tf.float32) / 255
    )


def network():
    keras.utils.set_random_seed(0)
    parts = [keras.Input((4, 4, 3)), layers.Flatten(), layers.Dense(3, "tanh", name="embedding")]
    model = keras.Sequential([*parts, layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


def images(spark, files=FILES):
    rows = [(bytearray(file), float(label)) for file, label in zip(files, LABELS, strict=True)]
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), ["file", "label"])


def test_augmentation_is_that_of_one_process_also_after_a_loss_and_never_in_scoring(
    spark, tmp_path, caplog
):
    brighten = layers.RandomBrightness(0.5, value_range=(0, 1), seed=3)

    def augmented(columns, training):
        return brighten(decoded(columns), training=training)

    kill = Fault(tmp_path / "killed", kill_worker, epoch=1, batch=2, rank=1)
    options = {"feature_cols": ["file"], "batch_size": 8, "epochs": 2, "callbacks": [kill]}
    frame = images(spark)
    model = quiet(network(), preprocess=augmented, num_workers=2, **options).fit(frame)

    expected = network()
    for start in [*range(0, 41, 8)] * 2:
        batch = augmented({"file": tf.constant(FILES[start : start + 8])}, training=True)
        expected.train_on_batch(batch, LABELS[start : start + 8])
    assert_same_weights(model.keras_model.get_weights(), expected.get_weights())
    predicted = column(model.transform(frame), "prediction")
    np.testing.assert_allclose(predicted, expected(PIXELS / 255)[:, 0], atol=1e-5)
    assert kill.marker.exists() and "random" not in caplog.text


@pytest.mark.usefixtures("worker_here")
def test_augmentation_outlives_a_save_and_without_training_is_refused(spark, tmp_path):
    def inverted(columns, training):
        return 1 - decoded(columns) if training else decoded(columns)

    frame, expected = images(spark), network()
    quiet(network(), preprocess=inverted, feature_cols=["file"]).fit(frame).save(tmp_path / "m")
    model = KerasEstimator(model=KerasModel.load(tmp_path / "m"), shuffle=False, verbose=0).fit(
        frame
    )
    expected.fit(1 - PIXELS / 255, LABELS, epochs=2, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), expected.get_weights())

    brighten = layers.RandomBrightness(0.5, value_range=(0, 1))
    always = quiet(network(), preprocess=lambda x: brighten(decoded(x)), feature_cols=["file"])
    with pytest.raises(SparkTFError, match="`preprocess` draws random numbers when it scores"):
        always.fit(frame)


@pytest.mark.usefixtures("worker_here")
def test_a_file_that_does_not_decode_is_skipped_or_named(spark, caplog):
    frame = images(spark, [file[:50] if at in (0, 27) else file for at, file in enumerate(FILES)])
    good = np.isin(np.arange(41), [0, 27], invert=True)
    estimator = quiet(network(), preprocess=decoded, feature_cols=["file"], validation_data=frame)
    with pytest.raises(SparkTFError, match=r"fails on row 0 .* file=<50 bytes.*: Invalid PNG"):
        estimator.fit(frame)

    model = estimator.setParams(missing="skip").fit(frame)

    assert "Left out 2 rows on which" in caplog.text and "2 validation rows" in caplog.text
    expected = network()
    expected.fit(PIXELS[good] / 255, LABELS[good], shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), expected.get_weights())
    assert model.evaluate(frame)["loss"] == pytest.approx(model.history["val_loss"][0])
    predicted = column(model.transform(frame), "prediction").astype(float)
    np.testing.assert_allclose(
        predicted, np.where(good, expected(PIXELS / 255)[:, 0], np.nan), atol=1e-5
    )
    with pytest.raises(Exception, match="fails on a row, which has file=<50 bytes"):
        model.setParams(missing="error").transform(frame).collect()
    with pytest.raises(SparkTFError, match="fails on every row"):
        estimator.fit(images(spark, [b"?"] * 41))


@pytest.mark.usefixtures("worker_here")
def test_a_layer_of_a_model_embeds_images(spark, tmp_path):
    frame, whole = images(spark), network()
    wrapped = KerasModel(model=whole, preprocess=decoded, output="embedding", feature_cols=["file"])
    with pytest.raises(SparkTFError, match="First call its transform"):
        wrapped.export(tmp_path / "exported")
    wrapped.save(tmp_path / "unused")
    fitted = quiet(whole, preprocess=decoded, feature_cols=["file"]).fit(frame)
    fitted.save(tmp_path / "fitted")
    of_fitted = KerasModel(model=KerasModel.load(tmp_path / "fitted"), output="embedding")

    for model, source in [
        (KerasModel.load(tmp_path / "unused"), whole),
        (of_fitted, fitted.keras_model),
    ]:
        expected = source.get_layer("embedding")(PIXELS.reshape(41, -1) / 255)
        np.testing.assert_allclose(
            column(model.transform(frame), "prediction"), expected, atol=1e-5
        )
    with pytest.raises(SparkTFError, match=r"no layer 'embeding'. Its layers are .*'embedding'"):
        KerasModel(model=whole, output="embeding")


def test_one_tower_needs_only_its_own_columns(spark):
    user, item = keras.Input((2,), name="user"), keras.Input((3,), name="item")
    tower = keras.Sequential([keras.Input((3,)), layers.Dense(2)], name="items")
    whole = keras.Model([user, item], layers.Dot(1)([user, tower(item)]))
    rows = {"traits": np.random.default_rng(0).normal(size=(5, 3))}
    for options in [
        {"feature_cols": ["habits", "traits"]},
        {"feature_cols": {"item": "traits"}},
        {"feature_cols": ["traits"], "preprocess": lambda columns: columns["traits"]},
    ]:
        scored = KerasModel(model=whole, output="items", **options).transform(frame_of(spark, rows))
        np.testing.assert_allclose(column(scored, "prediction"), tower(rows["traits"]), atol=1e-5)
