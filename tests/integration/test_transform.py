import copy
import gc
import shutil
import subprocess
import sys
from collections import OrderedDict
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
from keras import layers
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparktf import KerasModel, SparkTFError
from sparktf._spark.tasks import checked
from sparktf.backends.tensorflow.scoring import cache
from sparktf.inference.predictor import load_in_task
from sparktf.model.saved import files
from tests.support.models import column, dense, frame_of, table
from tests.support.servers import wait_until


def times(factor):
    start = keras.initializers.Constant(factor)
    network = keras.Sequential([keras.Input((1,)), layers.Dense(1, kernel_initializer=start)])
    return KerasModel(model=network, feature_cols=["id"])


@pytest.fixture(scope="module")
def same():
    return times(1)


def test_each_prediction_lands_on_its_own_row(spark, same):
    joined = spark.range(25_000).join(spark.range(0, 25_000, 2), "id").repartition(7)
    scored = same.transform(joined).agg(F.count("*"), F.max(F.abs(F.expr("prediction - id"))))
    assert tuple(scored.collect()[0]) == (12_500, 0)


def test_other_columns_are_untouched(spark, same):
    frame = spark.createDataFrame([(1, Vectors.sparse(3, {1: 2.0}))], ["id", "a.vector"])
    others = ["9007199254740993 big", "timestamp'2020-01-02 03:04:05.678901' time"]
    frame = frame.selectExpr("*", *others, "map('a', 1) pairs", "named_struct('a', 1) record")
    frame = frame.withMetadata("id", {"ml_attr": {"type": "nominal"}})
    scored = same.transform(frame)
    assert scored.schema.fields[:-1] == frame.schema.fields
    assert scored.collect()[0][:-1] == tuple(frame.first())


def test_few_rows_and_none(spark, same):
    few, none = same.transform(spark.range(0, 3, 1, 50)), same.transform(spark.range(0))
    assert column(few, "prediction").tolist() == [0, 1, 2]
    assert (none.collect(), none.schema) == ([], few.schema)


def test_models_do_not_mix_in_one_worker_or_at_one_path(spark, same, tmp_path):
    frame, answers = spark.range(1, 2, 1, 1), []
    for model in (same, times(2), same):
        model.write().overwrite().save(tmp_path / "model")
        for each in (model, KerasModel.load(tmp_path / "model")):
            answers.append(each.transform(frame).collect()[0].prediction)
    assert answers == [1, 1, 2, 2, 1, 1]


def test_a_broadcast_stays_as_long_as_a_frame_needs_it(spark):
    def is_gone():
        gc.collect()
        spark._jvm.System.gc()
        return not file.exists()

    folder = Path(spark.sparkContext._temp_dir)
    before = set(folder.iterdir())
    scored = times(2).transform(spark.range(2))
    (file,) = set(folder.iterdir()) - before
    with pytest.raises(TimeoutError):
        wait_until(is_gone, "too early an end", seconds=2.5)
    assert column(scored, "prediction").tolist() == [0, 2]
    del scored
    wait_until(is_gone, "the file to go", seconds=20)


def test_a_thousand_columns_take_few_calls_to_the_jvm(spark, monkeypatch):
    def calls_for(count):
        names = [f"x{index}" for index in range(count)]
        frame = spark.sql("select " + ", ".join(f"id {name}" for name in names) + " from range(1)")
        model = KerasModel(model=dense(inputs=count), feature_cols=names)
        sent.clear()
        model.transform(frame)
        return sum(command.startswith("c") for command in sent)

    client, sent = spark.sparkContext._gateway._gateway_client, []
    send = client.send_command
    monkeypatch.setattr(
        client, "send_command", lambda text, *more: sent.append(text) or send(text, *more)
    )
    assert 0 < calls_for(1000) < 100


def test_many_classes_come_back_in_small_batches_and_only_if_wanted(spark, monkeypatch):
    def keep(predictor, libraries):
        def fetch():  # a broadcast can be read only in a task
            return model._network.packed(files.SAVED_MODEL)

        sent = replace(predictor.load.args[0], fetch=fetch)
        functions.append(replace(predictor, load=partial(load_in_task, sent)))
        return checked(predictor, libraries)

    functions = []
    monkeypatch.setattr("sparktf.inference.transform.checked", keep)
    rows, network = table(500), dense(units=20_000, activation="softmax")
    model, frame = KerasModel(model=network, task="classification"), frame_of(spark, rows)
    model.transform(frame)
    scored = model.setParams(probability_col="", raw_prediction_col="").transform(frame)

    assert scored.columns == [*rows, "prediction"]
    best = np.asarray(network(rows["features"]))[
        range(500), column(scored, "prediction").astype(int)
    ]
    np.testing.assert_allclose(best, np.max(network(rows["features"]), 1), rtol=1e-5)
    batch = pa.StructArray.from_arrays([pa.array(rows["features"].tolist())], ["c0"])
    with_vectors, without = ([each.nbytes for each in f(iter([batch]))] for f in functions)
    assert max(with_vectors) < 40 << 20 < sum(with_vectors)
    assert sum(without) < 500 * 16


def test_the_model_cache_is_bounded_by_bytes(monkeypatch):
    trained = times(1)._network
    packed = trained.packed(files.SAVED_MODEL)
    monkeypatch.setattr(cache, "_loaded", OrderedDict())
    monkeypatch.setattr(cache, "_MOST_BYTES", 2.5 * len(packed))
    for name in "abac":
        cache.load(name, lambda: packed, lambda serve: serve, False, trained.signature)
    assert [name for name, _ in cache._loaded] == ["a", "c"]


def test_a_deep_copy_outlives_its_model(spark):
    kept = copy.deepcopy(times(2))
    gc.collect()
    assert column(kept.transform(spark.range(2)), "prediction").tolist() == [0, 2]


def test_a_model_whose_files_were_cleared_away_overwrites_nothing(spark, tmp_path):
    model = times(2)
    model.save(tmp_path / "model")
    shutil.rmtree(model._network.directory)
    with pytest.raises(SparkTFError, match="has been removed"):
        model.write().overwrite().save(tmp_path / "model")
    assert KerasModel.load(tmp_path / "model").keras_model.get_weights()[0] == 2


def test_an_average_of_probabilities_is_one(spark):
    x, rows = keras.Input((4,)), table(20)
    network = keras.Model(x, layers.Average()([layers.Dense(1, "sigmoid")(x) for _ in range(3)]))
    scored = KerasModel(model=network, task="classification").transform(frame_of(spark, rows))
    expected = network(rows["features"])[:, 0]
    np.testing.assert_allclose(column(scored, "probability")[:, 1], expected, atol=1e-6)


def test_ids_that_a_float_input_would_round_are_refused(spark):
    key, amount = keras.Input((1,), name="key"), keras.Input((1,), name="amount")
    found = layers.IntegerLookup(vocabulary=[7, 2**24 + 1], output_mode="one_hot")(key)
    network = keras.Model([key, amount], keras.ops.cast(found[:, 1:2], "float32") * amount)
    model = KerasModel(model=network, feature_cols=["key", "amount"])
    scored = model.transform(spark.sql(f"select 7 key, {2**30} amount"))
    assert column(scored, "prediction").tolist() == [2**30]
    with pytest.raises(Exception, match=r"Input\(dtype=.int64.\)"):
        model.transform(spark.sql(f"select {2**24 + 1} key, 1 amount")).collect()


AFTER_PREDICTING = """
import os
from sparktf.cluster.environment import worker_environment
from sparktf.backends.tensorflow.scoring.importing import import_tensorflow
tf = import_tensorflow(use_gpu=False, is_local=True)
from tensorflow.keras.layers import Dense
print(tf.keras.layers.Dense is Dense)
print(worker_environment(os.environ, [], 3, None)["TF_NUM_INTRAOP_THREADS"])
"""


def test_predicting_leaves_a_python_worker_fit_for_other_tasks(monkeypatch):
    """In a process of its own, since Spark does not say which of its workers gets a task."""
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    printed = subprocess.check_output([sys.executable, "-c", AFTER_PREDICTING], text=True)
    assert printed.split() == ["True", "3"]


def test_an_existing_output_column_is_refused(spark, same):
    with pytest.raises(SparkTFError, match="'prediction' already exists"):
        same.transform(spark.range(1).withColumn("Prediction", F.lit(1)))


@pytest.mark.parametrize(
    ("units", "activation", "loss"),
    [
        (1, "sigmoid", "binary_crossentropy"),
        (1, None, keras.losses.BinaryCrossentropy(from_logits=True)),
        (3, "softmax", "categorical_crossentropy"),
        (3, None, keras.losses.SparseCategoricalCrossentropy(from_logits=True)),
    ],
)
def test_classifiers_give_spark_ml_columns(spark, units, activation, loss):
    rows, network = table(9), dense(units=units, activation=activation, loss=loss)
    scored = KerasModel(model=network).transform(frame_of(spark, rows))
    expected = np.asarray(network(rows["features"]))
    if activation is None:
        expected = np.asarray(
            keras.ops.sigmoid(expected) if units == 1 else keras.ops.softmax(expected)
        )
    if units == 1:
        expected = np.hstack([1 - expected, expected])
    assert scored.dtypes[3:] == [
        ("rawPrediction", "vector"),
        ("probability", "vector"),
        ("prediction", "double"),
    ]
    np.testing.assert_allclose(column(scored, "probability"), expected, atol=1e-6)
    assert column(scored, "prediction").tolist() == expected.argmax(1).tolist()
    assert column(scored, "rawPrediction").argmax(1).tolist() == expected.argmax(1).tolist()


def test_a_multi_label_model_from_a_file_gives_arrays(spark, tmp_path):
    rows, network = table(3), dense(units=3, activation="sigmoid", loss="binary_crossentropy")
    network.save(tmp_path / "model.keras")
    scored = KerasModel(model=tmp_path / "model.keras").transform(frame_of(spark, rows))
    assert scored.dtypes[3:] == [("prediction", "array<float>")]
    np.testing.assert_allclose(column(scored, "prediction"), network(rows["features"]), atol=1e-6)
