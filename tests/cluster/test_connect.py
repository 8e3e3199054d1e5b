"""This process is only a client. The server runs in another directory, with the usual limits."""

import os
import re
import socket
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pyarrow as pa
import pyspark
import pytest
from pyarrow import fs
from pyspark import SparkContext
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit, TrainValidationSplitModel
from pyspark.sql import SparkSession

from sparktf import KerasEstimator, KerasModel, SparkTFError, _store_access, set_store_options
from sparktf._spark.starvation import ending_starved_jobs
from sparktf.cluster.keys import Key
from sparktf.store.locating import resolve_store
from sparktf.store.location import Location
from tests.support.downloads import PROGRAMS, ROOT, jars, spark_submit
from tests.support.hadoop import write_site_file
from tests.support.models import (
    assert_same_weights,
    classifier,
    column,
    dense,
    large_embedding,
    quiet,
    table,
)
from tests.support.s3 import BUCKET, CUSTOMER_KEY, KEY, SECRET, start_s3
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
def s3(tmp_path_factory):
    with start_s3(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.fixture(scope="module")
def spark(sessions, home, port, s3):
    """The server has S3's keys as confs. Its site file asks for encryption in two more buckets."""
    sessions.stop()
    (home / "conf").mkdir()
    site = {"fs.s3a.bucket.managed.encryption.algorithm": "AES256"}
    site["fs.s3a.change.detection.mode"] = "none"  # SeaweedFS's ETags vary for encrypted objects
    site |= {
        name.replace("s3a.", "s3a.bucket.own-key."): CUSTOMER_KEY[name] for name in CUSTOMER_KEY
    }
    write_site_file(home / "conf/core-site.xml", site)
    conf = BASE_CONF | {"spark.connect.grpc.binding.address": "127.0.0.1"}
    conf |= {"spark.connect.grpc.binding.port": port}
    conf |= {"spark.local.dir": home, "spark.eventLog.dir": home}
    conf |= {"spark.eventLog.enabled": "true", "spark.eventLog.compress": "false"}
    conf |= {f"spark.hadoop.{name}": value for name, value in s3[0].items()}
    conf |= {"spark.driver.extraClassPath": f"{jars('s3')}/*:{home}/conf"}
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


@pytest.mark.full
def test_an_action_in_on_epoch_fails_if_it_has_no_slot(spark):
    estimator = quiet(dense(), on_epoch=lambda *_: spark.range(9).count(), num_workers=2, timeout=8)
    with pytest.raises(SparkTFError, match=r"no task slot for timeout=8 s.*lower num_workers"):
        estimator.fit(frame_of(spark, table()))


def test_only_an_action_without_a_slot_is_ended(spark, tmp_path):
    def hold(batches):
        (tmp_path / str(os.getpid())).touch()
        wait_until((tmp_path / "free").exists, "the end of the test")
        yield from batches

    def hold_both_slots():
        with ending_starved_jobs(spark, 1, ""):
            return len(spark.range(0, 2, 1, 2).mapInArrow(hold, "id long").collect())

    with ThreadPoolExecutor(1) as pool:
        holding = pool.submit(hold_both_slots)
        try:
            wait_until(lambda: len(os.listdir(tmp_path)) == 2, "both tasks")
            starving = ending_starved_jobs(spark, 1, "")
            with pytest.raises(SparkTFError, match="no task slot for timeout=1 s"), starving:
                spark.range(9).count()
        finally:
            (tmp_path / "free").touch()
        assert holding.result() == 2


KEYS = {"fs.s3a.access.key": KEY, "fs.s3a.secret.key": SECRET}
ENCRYPTED = {"fs.s3a.encryption.algorithm": "AES256"}


@pytest.fixture
def files_in(s3, monkeypatch):
    """Makes a bucket, and gives a function that lists it. Python itself could write to any."""
    monkeypatch.setattr(_store_access, "_settings", {})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)

    def files_in(bucket):
        s3[1].create_dir(bucket)
        listed = s3[1].get_file_info(fs.FileSelector(bucket, recursive=True))
        return [each.path for each in listed if each.is_file]

    yield files_in
    set_store_options({})


def test_keys_that_the_server_withholds_are_asked_for(spark, files_in):
    with pytest.raises(SparkTFError, match=r"not show fs.s3a.access.key, fs.s3a.secret.key, so"):
        quiet(dense(), store=f"s3a://{BUCKET}/store").fit(frame_of(spark, table()))
    assert not files_in(BUCKET)

    set_store_options(dict.fromkeys(KEYS, ""))
    (resolve_store(spark, f"s3a://{BUCKET}/store") / "file").write(b"by Python's own credentials")
    assert files_in(BUCKET) == [f"{BUCKET}/store/file"]


def test_encryption_in_a_site_file_is_asked_for(spark, files_in):
    model = KerasModel(model=classifier())
    assert not files_in("managed") and not files_in("own-key")
    set_store_options(KEYS)
    for write in (model.export, model.save, lambda path: resolve_store(spark, path)):
        with pytest.raises(SparkTFError, match=r"Spark encrypts .*=AES256, and.*set_store_options"):
            write("s3a://managed/place")
    with pytest.raises(SparkTFError, match="Python cannot read a file that Spark has written"):
        model.export("s3a://own-key/model.keras")
    assert not files_in("managed") and not files_in("own-key")

    set_store_options(KEYS | ENCRYPTED)
    model.export("s3a://managed/model.keras")
    assert files_in("managed") == ["managed/model.keras"]
    assert "AES256" in Location.parse("s3a://managed/model.keras").encryption()


def test_a_store_that_only_python_can_write_is_taken(spark, files_in, caplog):
    denied = {f"fs.s3a.bucket.denied.{name}.key": "not-a-key" for name in ("access", "secret")}
    assert not files_in("denied")
    for name, value in denied.items():
        spark.conf.set(name, value)
    set_store_options(KEYS)

    with caplog.at_level("INFO", "sparktf"):
        (resolve_store(spark, "s3://denied/store") / "file").write(b"content")

    assert caplog.text.count("Spark itself cannot write") == 2  # it has no connector for s3://
    assert files_in("denied") == ["denied/store/file"]


@pytest.mark.full
def test_a_fit_and_a_save_take_the_clients_options(spark, files_in):
    files_in("managed")
    set_store_options(KEYS | ENCRYPTED)

    model = quiet(classifier(), store="s3a://managed/store").fit(frame_of(spark, table()))
    for _ in range(2):
        model.write().overwrite().save("s3a://managed/saved")

    loaded = KerasModel.load("s3a://managed/saved").keras_model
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
