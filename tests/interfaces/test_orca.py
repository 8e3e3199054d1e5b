import re
import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pyspark.ml.linalg import Vectors

from sparktf.orca import Estimator, init_orca_context, stop_orca_context

EXAMPLES = Path(__file__).parents[2] / "examples"
X = np.random.default_rng(0).normal(size=(21, 3)).astype("float32")
Y = (X.sum(axis=1) > 0).astype("int64")


def classifier(config):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, "softmax")])
    optimizer = keras.optimizers.SGD(config["rate"], momentum=0.9)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def twin_of(estimator):
    model = classifier({"rate": 0.1})
    model.set_weights(estimator.get_model().get_weights())
    return model


def assert_same_weights(found, expected):
    for own, other in zip(found.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(own, other, atol=1e-5)


def test_fits_go_on_from_each_other_and_equal_keras(spark):
    def endless(config, batch_size):
        assert (config["rate"], config["batch_size"], batch_size) == (0.1, 10, 10)
        # The third batch of each round has one row, so one worker has none.
        return tf.data.Dataset.from_tensor_slices((X, Y)).batch(batch_size).repeat()

    estimator = Estimator.from_keras(
        model_creator=classifier, config={"rate": 0.1}, workers_per_node=2
    )
    twin = twin_of(estimator)
    options = {"steps_per_epoch": 4, "class_weight": {0: 1, 1: 3}, "validation_steps": 2}

    history = estimator.fit(endless, 2, 10, validation_data=endless, **options)

    batches = endless({"rate": 0.1, "batch_size": 10}, 10)
    expected = twin.fit(
        batches, epochs=2, shuffle=False, validation_data=batches, verbose=0, **options
    ).history
    assert history.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, atol=1e-5, err_msg=name)
    assert_same_weights(estimator.get_model(), twin)

    rows = [(Vectors.dense(x[:2]), float(x[2]), int(y)) for x, y in zip(X, Y, strict=True)]
    frame = spark.createDataFrame(rows, ["ab", "c", "y"])
    held_out = pd.DataFrame({"ab": list(X[:, :2]), "c": X[:, 2], "y": Y})
    columns = {"feature_cols": ["ab", "c"], "label_cols": ["y"]}

    history = estimator.fit(frame, 1, 21, validation_data=[held_out[:4], held_out[4:]], **columns)

    twin.fit(X, Y, batch_size=21, verbose=0)
    assert_same_weights(estimator.get_model(), twin)
    assert int(estimator.get_model().optimizer.iterations) == 9
    assert history["val_loss"] == pytest.approx(twin.evaluate(X, Y, verbose=0)[:1], abs=1e-5)
    scored = estimator.predict(frame.coalesce(1), feature_cols=["ab", "c"]).collect()
    np.testing.assert_allclose([row.prediction.toArray() for row in scored], twin(X), atol=1e-5)


def test_no_row_is_used_twice_whatever_shuffles_it(spark):
    class Counter(keras.Model):  # subclassed, unbuilt and without a config
        def __init__(self, rows):
            super().__init__()
            self.rows = rows
            self.counts = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")

        def call(self, inputs):
            return self.counts(tf.one_hot(inputs["id"], len(self.rows)))

    def counter(config):
        model = Counter(np.arange(40))
        model.compile(keras.optimizers.SGD(8.0), lambda y, predicted: -predicted)
        return model

    def shuffled(config, batch_size):
        ids = np.random.default_rng().permutation(40)
        rows = tf.data.Dataset.from_tensor_slices(({"id": ids}, np.zeros(40)))
        return rows.shuffle(40).filter(lambda x, y: True).batch(batch_size)  # of unknown length

    estimator = Estimator.from_keras(model_creator=counter, workers_per_node=2)
    estimator.fit(shuffled, epochs=3, batch_size=8)

    np.testing.assert_allclose(estimator.predict({"x": {"id": np.arange(40)}})["prediction"], 3)
    assert int(estimator.get_model().optimizer.iterations) == 15
    assert estimator.evaluate(shuffled, num_steps=1) == {"validation_loss": pytest.approx(-3)}


def test_a_live_model_and_dataset(spark):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["n", "y"], [0, 1]), -1)
    dataset = tf.data.Dataset.from_tensor_slices((X * 255, np.array(["n", "y"])[Y]))
    dataset = dataset.map(lambda x, word: (x / 255, table.lookup(word)))
    model = classifier({"rate": 0.1})
    estimator = Estimator.from_keras(keras_model=model)
    twin = twin_of(estimator)
    spec = tuple(tf.TensorSpec(each.shape[1:], each.dtype) for each in (X, Y))
    generated = tf.data.Dataset.from_generator(
        lambda: zip(X, Y, strict=True), output_signature=spec
    )

    history = estimator.fit(data=dataset, batch_size=8, epochs=2, validation_data=generated)
    shards = [{"x": X[:5], "y": Y[:5]}, {"x": X[5:], "y": Y[5:]}]
    scores = estimator.evaluate(shards, batch_size=4, num_steps=2)

    twin.fit(X, Y, batch_size=8, epochs=2, shuffle=False, verbose=0)
    assert_same_weights(model, twin)
    assert history["val_loss"][-1] == pytest.approx(twin.evaluate(X, Y, verbose=0)[0], abs=1e-5)
    loss, accuracy = twin.evaluate(X[:8], Y[:8], verbose=0)
    assert scores == pytest.approx({"loss": loss, "accuracy": accuracy}, 1e-5)


def test_the_example_reuses_the_running_session(spark, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lenet.py", "--epochs", "1", "--batch-size", "50"])
    runpy.run_path(str(EXAMPLES / "orca/lenet.py"), run_name="__main__")

    assert float(re.findall(r"Test accuracy: (\S+)", capsys.readouterr().out)[0]) > 0.7
    assert init_orca_context() is spark.sparkContext
    stop_orca_context()
    assert spark.range(2).count() == 2


def test_the_context_starts_and_stops_spark(sessions):
    sessions.stop()
    context = init_orca_context("local", cores=1, conf={"spark.ui.enabled": False})
    try:
        assert (context.master, context.uiWebUrl) == ("local[1]", None)
    finally:
        stop_orca_context()
    assert context._jsc is None


@pytest.mark.usefixtures("worker_here")
def test_a_creators_model_can_be_frozen_and_compiled_again(spark):
    estimator = Estimator.from_keras(model_creator=classifier, config={"rate": 0.1})
    twin = twin_of(estimator)

    def freeze(model):
        model.layers[0].kernel.trainable = False

    def thaw(model):
        model.layers[0].kernel.trainable = True
        model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy")

    for change in (freeze, thaw):
        change(estimator.get_model())
        change(twin)
        estimator.fit((X, Y), batch_size=len(X))
        twin.fit(X, Y, batch_size=len(X), verbose=0)
        assert_same_weights(estimator.get_model(), twin)


@pytest.mark.usefixtures("worker_here")
@pytest.mark.parametrize("states_input", [True, False])
def test_a_pipeline_may_pad_each_batch_to_its_own_length(spark, states_input):
    def pooled(config):
        parts = [keras.Input((None,))] if states_input else []
        parts += [keras.layers.Embedding(20, 3, keras.initializers.RandomNormal(seed=0))]
        parts += [keras.layers.GlobalAveragePooling1D()]
        model = keras.Sequential([*parts, keras.layers.Dense(1, kernel_initializer="ones")])
        model.compile("sgd", "mse")
        return model

    def padded(config, batch_size):
        rows = tf.data.Dataset.range(config["first"], 12).map(lambda n: (tf.range(n) + 1, [1.0]))
        return rows.padded_batch(batch_size)

    def longer(config, batch_size):
        return padded({"first": 5}, batch_size)

    estimator, twin = Estimator.from_keras(model_creator=pooled), pooled({})
    history = estimator.fit(padded, 1, 4, validation_data=longer, data_config={"first": 1})
    expected = twin.fit(padded({"first": 1}, 4), validation_data=longer({}, 4), shuffle=False)
    assert history["val_loss"] == pytest.approx(expected.history["val_loss"], abs=1e-5)
    assert_same_weights(estimator.get_model(), twin)
