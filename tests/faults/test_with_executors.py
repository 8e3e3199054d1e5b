"""Executors in processes of their own, with low limits on what Spark may carry."""

import os
import time
from pathlib import Path

import keras
import numpy as np
import psutil
import pytest

from sparktf import KerasModel, SparkTFError
from sparktf._spark import executors, tasks
from sparktf._timing import Times
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from tests.support.faults import Fault
from tests.support.models import (
    assert_same_weights,
    column,
    dense,
    frame_of,
    large_embedding,
    quiet,
    table,
)
from tests.support.plain_jobs import launch_job
from tests.support.processes import kill_executor
from tests.support.servers import wait_until

ROOT = str(Path(__file__).parents[2])
LIMITS = {"spark.rpc.message.maxSize": "8", "spark.driver.maxResultSize": "8m"}


@pytest.mark.full
def test_a_large_embedding_survives_an_executor_and_round_trips(sessions, tmp_path, caplog):
    spark = sessions.get("local-cluster[2,1,1024]", LIMITS | {"spark.executorEnv.PYTHONPATH": ROOT})
    rows = {
        "features": np.random.default_rng(0).integers(0, 800_000, (40, 2)),
        "label": np.ones(40),
    }
    network = large_embedding()
    fault = Fault(tmp_path / "pid", kill_executor, epoch=1, rank=1)
    frame = frame_of(spark, rows)
    options = {"num_workers": 2, "epochs": 2, "store": tmp_path / "store", "callbacks": [fault]}
    quiet(network, **options).fit(frame).save(tmp_path / "model")
    assert "Relaunching" in caplog.text
    assert sum(file.stat().st_size for file in (tmp_path / "model/metadata").iterdir()) < 4000
    model = KerasModel.load(tmp_path / "model").setParams(store=tmp_path / "store")
    network.fit(rows["features"], rows["label"], epochs=2, shuffle=False, verbose=0)
    predicted = column(model.transform(frame), "prediction")
    np.testing.assert_allclose(predicted, network(rows["features"])[:, 0], atol=1e-5)
    assert model.evaluate(frame)["loss"] == pytest.approx(np.mean((predicted - 1) ** 2), 1e-4)


def test_a_lone_worker_on_a_secured_cluster_opens_no_port(sessions, tmp_path, monkeypatch):
    conf = {"spark.dynamicAllocation.enabled": "true", "spark.io.encryption.enabled": "true"}
    conf |= {"spark.dynamicAllocation.minExecutors": "1", "spark.executorEnv.PYTHONPATH": ROOT}
    spark = sessions.get("local-cluster[1,1,1024]", conf)
    rows, reference = table(20), dense()
    frame = frame_of(spark, rows, 1)

    def listening_sockets(logs):
        own = {os.readlink(each.path) for each in os.scandir("/proc/self/fd")}
        lines = [each.split() for name in ("tcp", "tcp6") for each in open(f"/proc/net/{name}")]  # noqa: SIM115
        assert not [each for each in lines if each[3] == "0A" and f"socket:[{each[9]}]" in own]

    check = keras.callbacks.LambdaCallback(on_train_end=listening_sockets)
    estimator = quiet(dense(), store=tmp_path, callbacks=[check])
    model = estimator.fit(frame)
    reference.fit(rows["features"], rows["label"], verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
    assert len(column(model.transform(frame), "prediction")) == 20

    monkeypatch.setattr(tasks.sparktf, "__version__", "99.0")
    with pytest.raises(SparkTFError, match=r"The executor on \S+ has sparktf .* driver has 99\.0"):
        estimator.fit(frame)


@pytest.mark.full
def test_an_idle_executor_gets_a_warm_process_while_the_workers_train(
    sessions, tmp_path, monkeypatch
):
    spark = sessions.get("local-cluster[2,1,1024]", LIMITS | {"spark.executorEnv.PYTHONPATH": ROOT})
    wait_until(lambda: len(executors.registered(spark)) == 2, "both executors")
    monkeypatch.setattr(Times, "spare_look", 0)
    # With a library of its own, so that no earlier test has left such a process.
    resources, preload = Resources(1, max_retries=1), "gc:enable"

    def job(worker):
        def warm_processes():
            commands = [each.info["cmdline"] or [] for each in psutil.process_iter(["cmdline"])]
            return {each[6] for each in commands if each[-1:] == [preload]}  # by executor

        worker.announce_pausable()
        deadline = time.monotonic() + 60
        while len(warm_processes()) < 2 and time.monotonic() < deadline:
            time.sleep(0.2)
        return len(warm_processes())

    assert launch_job(spark, tmp_path, job, resources, WarmPlan.of(spark, resources, preload)) == [
        2
    ]
