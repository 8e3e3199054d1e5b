"""This process is only a client. The server runs in another directory, with the usual limits."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pyarrow as pa
import pyspark
import pytest
from pyspark import SparkContext
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit, TrainValidationSplitModel
from pyspark.sql import SparkSession

from sparktf import KerasEstimator, KerasModel, SparkTFError
from sparktf.cluster.keys import Key
from tests.support.downloads import PROGRAMS, ROOT, spark_submit
from tests.support.models import (
    assert_same_weights,
    classifier,
    column,
    dense,
    large_embedding,
    quiet,
    table,
)
from tests.support.servers import free_port, running, wait_until
from tests.support.sessions import BASE_CONF
from tests.support.snippets import snippet


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def port():
    return free_port()


@pytest.fixture(scope="module")
def spark(sessions, home, port):
    sessions.stop()
    conf = BASE_CONF | {"spark.connect.grpc.binding.address": "127.0.0.1"}
    conf |= {"spark.connect.grpc.binding.port": port}
    conf |= {"spark.local.dir": home, "spark.eventLog.dir": home}
    conf |= {"spark.eventLog.enabled": "true", "spark.eventLog.compress": "false"}
    main = "--class=org.apache.spark.sql.connect.service.SparkConnectServer"
    command = spark_submit(conf, "--master=local[2]", main, "spark-internal")
    variables = {**os.environ, "PYTHONPATH": f"{ROOT}:{PROGRAMS}/no_sockets"}
    variables["NO_SOCKETS_FILE"] = str(home / "no sockets")
    server = running(command, home / "server.log", cwd=home, env=variables)
    # The client marks the whole process as one that uses Spark Connect, through its environment.
    with server, mock.patch.dict(os.environ):
        wait_until(lambda: not socket.create_connection(("127.0.0.1", port)).close(), "the server")
        places = {"host:15002": f"127.0.0.1:{port}", "s3a://bucket/sparktf": home / "store"}
        names = {"SparkSession": SparkSession}
        exec(snippet("docs/notebooks.md", "remote", places), names)
        session = names["spark"]
        try:
            yield session
            assert SparkContext._active_spark_context is None
        finally:
            session.stop()


def frame_of(spark, rows):
    return spark.createDataFrame(pa.table({name: each.tolist() for name, each in rows.items()}))


def test_the_servers_ui_shows_the_request_without_the_key(spark, home, monkeypatch):
    key = Key.new()
    monkeypatch.setattr(Key, "new", lambda: key)

    quiet(classifier(), num_workers=2).fit(frame_of(spark, table()))

    shown = b"".join(file.read_bytes() for file in home.glob("eventlog*/events*"))
    assert b"is_barrier: true" in shown
    assert key.credentials.partition("PRIVATE KEY-----\n")[2].split()[1].encode() not in shown


def test_a_pipeline_fits_evaluates_and_round_trips(spark, home, caplog):
    rows, reference = table(), classifier()
    names = list("abcd")
    frame = frame_of(spark, dict(zip(names, rows["features"].T, strict=True), label=rows["label"]))
    assembler = VectorAssembler(inputCols=names, outputCol="features")

    fitted = Pipeline(stages=[assembler, quiet(classifier(), num_workers=2, epochs=2)]).fit(frame)
    fitted.save("relative to the server")
    fitted.write().overwrite().save("relative to the server")
    loaded = PipelineModel.load("relative to the server")

    reference.fit(rows["features"], rows["label"], epochs=2, shuffle=False, verbose=0)
    assert_same_weights(loaded.stages[1].keras_model.get_weights(), reference.get_weights())
    probability = column(loaded.transform(frame), "probability")[:, 1]
    np.testing.assert_allclose(probability, reference(rows["features"])[:, 0], atol=1e-5)
    with caplog.at_level("INFO", "sparktf"):
        loss = loaded.stages[1].evaluate(assembler.transform(frame))["loss"]
    assert re.search(r"Rank 1 on \S+ started", caplog.text)
    assert loss == pytest.approx(
        reference.evaluate(rows["features"], rows["label"], verbose=0), 1e-5
    )
    assert list(home.glob("relative to the server/stages/1_*/network/saved_model/saved_model.pb"))
    assert not os.listdir(home / "store")


def test_raw_columns_are_adapted_and_scored_from_sql(spark):
    rows = table()
    frame = frame_of(spark, rows | {"label": np.where(rows["label"], "yes", "no")})
    network = dense(keras.layers.Normalization(), activation="sigmoid", loss="binary_crossentropy")
    model = quiet(network, adapt=True, on_epoch=lambda epoch, logs: True, epochs=3).fit(frame)

    model.register_udf("answer")

    scale = model.keras_model.layers[0]
    np.testing.assert_allclose(scale.mean[0], rows["features"].mean(axis=0), atol=1e-6)
    expected = np.where(model.keras_model(rows["features"])[:, 0] > 0.5, "yes", "no")
    scored = spark.sql("SELECT answer(features).predictedLabel FROM {rows}", rows=frame)
    assert [row[0] for row in scored.collect()] == expected.tolist()
    assert len(model.history["loss"]) == 1


def test_a_saved_model_stays_if_tasks_cannot_write_its_successor(spark, tmp_path, monkeypatch):
    model, path = KerasModel(model=classifier()), tmp_path / "model"
    model.write().overwrite().save(path)
    model.write().overwrite().save(path)
    assert len(os.listdir(path)) == 2 and len(os.listdir(path / "metadata")) == 1
    monkeypatch.setattr("sparktf.ml.overwriting.new_folder", lambda: "next")
    (path / "next/history.json/in the way").mkdir(parents=True)  # root may write anywhere else
    with pytest.raises(SparkTFError, match="Cannot write"):
        model.write().overwrite().save(path)
    loaded = KerasModel.load(path).keras_model
    assert_same_weights(loaded.get_weights(), model.keras_model.get_weights())


def test_a_tuner_picks_the_better_configuration(spark, tmp_path):
    def build(config):
        return classifier(optimizer=keras.optimizers.SGD(config["rate"]))

    estimator, frame = quiet(build, epochs=5), frame_of(spark, table(300))
    grid = ParamGridBuilder().addGrid(estimator.config, [{"rate": 0.0}, {"rate": 0.5}]).build()
    evaluator = BinaryClassificationEvaluator()
    tuner = TrainValidationSplit(
        estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, parallelism=2, seed=0
    )

    tuner.fit(frame).save(str(tmp_path / "tuned"))
    tuned = TrainValidationSplitModel.load(str(tmp_path / "tuned"))

    assert tuned.validationMetrics[0] < 0.95 < tuned.validationMetrics[1]
    assert evaluator.evaluate(tuned.transform(frame)) > 0.95
    assert isinstance(tuned.getEstimator(), KerasEstimator)


@pytest.mark.full
def test_a_model_larger_than_a_message_fits_round_trips_and_scores(spark, tmp_path):
    rows = {
        "features": np.random.default_rng(0).integers(0, 800_000, (40, 2)),
        "label": np.ones(40),
    }
    network, frame = large_embedding(), frame_of(spark, rows)

    quiet(network).fit(frame).save(tmp_path / "model")
    predicted = column(KerasModel.load(tmp_path / "model").transform(frame), "prediction")

    network.fit(rows["features"], rows["label"], shuffle=False, verbose=0)
    np.testing.assert_allclose(predicted, network(rows["features"])[:, 0], atol=1e-5)


def install_beside_the_client(environment):
    """With --no-deps. The libraries other than Spark's are links to this environment's."""
    uv, python = Path(sys.executable).with_name("uv"), environment / "bin/python"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, environment], check=True)
    (libraries,) = environment.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.search("spark|py4j|^__pycache__", each.name):
            (libraries / each.name).symlink_to(each)
    packages = [f"pyspark-client=={pyspark.__version__}", ROOT]
    subprocess.run(
        [uv, "pip", "install", "-q", "--no-deps", "--python", python, *packages], check=True
    )
    return python


def test_a_thin_client_works_without_confs_barriers_or_sockets(spark, home, port, tmp_path):
    python = install_beside_the_client(tmp_path / "client")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    variables = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
    command = [
        python,
        "-m",
        "tests.cluster.programs.managed_client",
        f"sc://127.0.0.1:{port}",
        tmp_path,
    ]
    (home / "no sockets").touch()
    try:
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    finally:
        (home / "no sockets").unlink()

    assert done.returncode == 0, done.stderr[-5000:]
    assert "spark.authenticate=(hidden)" in done.stdout
    assert "one worker gave the model of Keras" in done.stdout, done.stdout
    assert "denies its tasks (no sockets here). Use num_workers=1" in done.stdout
