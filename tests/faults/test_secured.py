"""Real workers under a Spark that has authentication on, and a store that someone writes to."""

import json
import logging
import os
import pickle
import shutil
import signal
import time
import zipfile
from collections import Counter
from pathlib import Path

import keras
import psutil
import pytest

from sparktf import SparkTFError
from sparktf.cluster import launcher
from sparktf.cluster.keys import Key
from sparktf.cluster.protocol import Resources
from sparktf.store.location import Location
from tests.support.faults import Fault, own_rank
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.plain_jobs import launch_job

ROWS = table()


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return tmp_path_factory.mktemp("events")


@pytest.fixture
def spark(sessions, events):
    """All that Spark's UI shows is also in its event log."""
    conf = {"spark.authenticate": "true", "spark.sparktf.sharedMemory": "false"}
    conf |= {"spark.eventLog.enabled": "true", "spark.eventLog.compress": "false"}
    return sessions.get(conf=conf | {"spark.eventLog.dir": str(events)})


def reference(epochs):
    model = dense()
    model.fit(ROWS["features"], ROWS["label"], epochs=epochs, shuffle=False, verbose=0)
    return model


def contents(*folders):
    files = [file for folder in folders for file in Path(folder).rglob("*") if file.is_file()]
    return b"".join(file.read_bytes() for file in files)


class Inspects(keras.callbacks.Callback):
    """Notes all that others can see of a worker, its parent and its relay."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def on_train_end(self, logs=None):
        process = psutil.Process()
        (relay,) = process.children()
        shown = [(each.cmdline(), each.environ()) for each in (process, process.parent(), relay)]
        (self.folder / f"seen-{own_rank()}").write_text(f"{shown} {os.environ}")


def test_a_fit_that_is_told_to_use_tls_starts_no_server_of_tensorflows(spark, set_conf):
    def check_ports(logs):
        found = psutil.Process().net_connections()
        listening = [each.laddr for each in found if each.status == "LISTEN"]
        own = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"][own_rank()]
        assert [f"{host}:{port}" for host, port in listening] == [own]

    set_conf("spark.sparktf.transport", "tls")
    check = keras.callbacks.LambdaCallback(on_train_end=check_ports)
    model = quiet(dense(), callbacks=[check], num_workers=2).fit(frame_of(spark, ROWS))
    assert_same_weights(model.keras_model.get_weights(), reference(1).get_weights())


def test_three_workers_use_tls_outlive_a_kill_and_show_their_key_nowhere(
    spark, events, tmp_path, caplog, monkeypatch
):
    keys, written, make_key, write = [], [], Key.new, Location.write
    monkeypatch.setattr(Key, "new", lambda: keys.append(make_key()) or keys[-1])
    monkeypatch.setattr(Location, "write", lambda *given: written.append(given[1]) or write(*given))
    caplog.set_level(logging.DEBUG, "sparktf")
    kill = Fault(tmp_path / "killed", lambda: os.kill(os.getpid(), signal.SIGKILL), 1, 2, rank=2)
    options = {"num_workers": 3, "epochs": 2, "store": tmp_path / "store", "run_id": "r"}
    frame, expected = frame_of(spark, ROWS), reference(2)

    model = quiet(dense(), callbacks=[kill, Inspects(tmp_path)], **options).fit(frame)

    assert_same_weights(model.keras_model.get_weights(), expected.get_weights())
    assert "Transport between workers: TLS" in caplog.text
    assert "was killed by signal 9" in caplog.text
    loss = expected.evaluate(ROWS["features"], ROWS["label"], verbose=0)
    assert model.evaluate(frame)["loss"] == pytest.approx(loss, 1e-5)
    everything = contents(tmp_path, events) + b"".join(written) + caplog.text.encode()
    assert b"sparktf: training" in contents(events)
    assert len({key.secret for key in keys}) == 2
    for key in keys:
        private = key.credentials.partition("PRIVATE KEY-----\n")[2].split()[1]
        for secret in (key.secret, key.secret.hex().encode(), private.encode()):
            assert secret not in everything
    for file in (tmp_path / "store").rglob("checkpoint-*.zip"):
        assert not [name for name in zipfile.ZipFile(file).namelist() if "extras/" in name]


class Plants:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_a_changed_job_file_is_refused(spark, tmp_path, monkeypatch):
    def change_job(*arguments):
        (file,) = (tmp_path / "store").rglob("job-*")
        file.write_bytes(file.read_bytes()[:32] + pickle.dumps(Plants(tmp_path / "planted")))

    monkeypatch.setattr(launcher.preflight, "wait_for_slots", change_job)

    with pytest.raises(SparkTFError, match=r"job-\w+ is not what this job wrote there"):
        launch_job(spark, tmp_path / "store", print, Resources(2), None)
    assert not (tmp_path / "planted").exists()


def test_a_changed_result_is_refused(spark, tmp_path):
    store, planted = tmp_path / "store", pickle.dumps(Plants(tmp_path / "planted"))

    def job(worker):
        while worker.rank and not (results := list(store.rglob("result-0"))):
            time.sleep(0.01)
        if worker.rank:
            results[0].write_bytes(bytes(32) + planted)

    with pytest.raises(SparkTFError, match="result-0 is not what this job wrote there"):
        launch_job(spark, store, job, Resources(2), None)
    assert not (tmp_path / "planted").exists()


@pytest.mark.usefixtures("worker_here")
@pytest.mark.parametrize("name", ["code", "trained"])
def test_changed_code_and_changed_models_are_refused(spark, tmp_path, monkeypatch, name):
    def write_with(file, fill, plain=Location.write_with):
        plain(file, (lambda sink: sink.write(b"other")) if file.name == name else fill)

    monkeypatch.setattr(Location, "write_with", write_with)
    monkeypatch.setattr(Location, "write", lambda file, data: write_with(file, _writes(data)))

    with pytest.raises(SparkTFError, match=f"/{name} is not what this job wrote there"):
        quiet(dense(), store=tmp_path).fit(frame_of(spark, ROWS))


def _writes(data):
    return lambda sink: sink.write(data)


class Counts(keras.callbacks.Callback):
    """A new Counter is not plain data."""

    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def on_epoch_end(self, epoch, logs=None):
        self.seen = self.seen + Counter(epochs=1)
        logs["counted"] = self.seen["epochs"]


@pytest.mark.usefixtures("worker_here")
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a directory to another user")
def test_another_users_pickles_are_loaded_only_from_a_copy(spark, tmp_path):
    def fit(store, epochs):
        estimator = quiet(dense(), callbacks=[Counts()], run_id="r", epochs=epochs)
        return estimator.setParams(store=tmp_path / store).fit(frame_of(spark, ROWS))

    fit("theirs", 1)
    os.chown(tmp_path / "theirs/sparktf-run-r", 12345, -1)
    with pytest.raises(SparkTFError, match=r"belongs to the user with id 12345.*copy that dir"):
        fit("theirs", 2)
    shutil.copytree(tmp_path / "theirs", tmp_path / "own")

    assert fit("own", 2).history["counted"] == [1, 2]
