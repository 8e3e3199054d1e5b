"""Workers that come and go, on real Spark, end with the model of one Keras process."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from pathlib import Path

import pytest

from sparktf import SparkTFError, run, run_tensorflow_script
from sparktf._spark import compat
from sparktf.cluster.protocol import Resources
from sparktf.orca import Estimator
from tests.support.faults import Fault, Stages, kill_worker, worker_count
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.plain_jobs import launch_job, occupied_slots
from tests.support.processes import decommission_executor
from tests.support.servers import wait_until

ROWS = table(301)
TRAINING = {"batch_size": 4, "epochs": 6}
DYNAMIC = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.executorAllocationRatio": "0.5",
    "spark.decommission.enabled": "true",
    "spark.executor.instances": "0",
    "spark.executorEnv.PYTHONPATH": str(Path(__file__).parents[2]),
}


@pytest.fixture
def spark(sessions, monkeypatch):
    """With half the waits."""
    monkeypatch.setenv("SPARKTF_TIME_SCALE", "0.5")
    return sessions.get(conf={"spark.executorEnv.SPARKTF_TIME_SCALE": "0.5"})


def assert_unbroken(model):
    reference = dense()
    fitted = reference.fit(ROWS["features"], ROWS["label"], shuffle=False, verbose=0, **TRAINING)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
    assert model.history["loss"] == pytest.approx(fitted.history["loss"], rel=1e-5)


def sizes_in(caplog):
    return [record.workers for record in caplog.records if hasattr(record, "workers")]


def test_a_fit_grows_when_slots_return_and_outlives_more_losses_than_max_retries(
    spark, tmp_path, caplog, capsys
):
    caplog.set_level(logging.INFO, "sparktf")
    with occupied_slots(spark, 2, tmp_path) as free:
        stages = Stages(tmp_path, (1, free.touch), (3, kill_worker), (3, kill_worker))
        options = {"num_workers": 4, "min_workers": 1, "max_retries": 1, "verbose": 2}
        estimator = quiet(dense(), callbacks=[stages], **TRAINING).setParams(**options)
        model = estimator.fit(frame_of(spark, ROWS))

    assert stages.is_over and sizes_in(caplog) == [1, 3, 3, 3]
    assert caplog.text.count("Relaunching") == 2
    assert "Epoch 6/6: 3 of 4 workers" in capsys.readouterr().err
    assert_unbroken(model)


def test_a_fit_that_dies_at_the_same_step_each_time_stops(spark, tmp_path, caplog):
    def die_every_time():
        (tmp_path / "marker").unlink()
        kill_worker()

    fault = Fault(tmp_path / "marker", die_every_time, epoch=1, batch=9)
    estimator = quiet(dense(), callbacks=[fault], max_retries=1, store=tmp_path, **TRAINING)
    with pytest.raises(SparkTFError, match="Gave up after max_retries=1"):
        estimator.fit(frame_of(spark, ROWS))
    assert "Relaunching" in caplog.text


@pytest.mark.usefixtures("no_workers")
def test_bad_values_of_min_workers_are_refused(spark):
    for params, message in [
        ({"min_workers": 0}, "`min_workers` must be a whole number of at least 1, not 0"),
        ({"min_workers": 1.5}, "`min_workers` must be a whole number"),
        ({"min_workers": 3, "num_workers": 2}, "min_workers=3 is above num_workers=2"),
        ({"min_workers": 4, "num_workers": 9}, "min_workers=4 needs 4 task slots at once"),
    ]:
        with pytest.raises(SparkTFError, match=re.escape(message)):
            quiet(dense(), **params).fit(frame_of(spark, ROWS))


def test_two_jobs_that_each_hold_half_of_the_slots_take_turns(sessions, tmp_path, caplog):
    spark = sessions.get("local[2]", {"spark.scheduler.mode": "FAIR"})
    tracker = spark.sparkContext.statusTracker()

    def in_own_pool(name):
        spark.sparkContext.setLocalProperty("spark.scheduler.pool", name)
        resources = Resources(2, min_workers=2)
        return launch_job(spark, tmp_path / name, lambda worker: worker.size, resources, None)

    with ThreadPoolExecutor() as pool, occupied_slots(spark, 2, tmp_path) as free:
        jobs = pool.map(in_own_pool, "ab")
        wait_until(lambda: len(tracker.getActiveStageIds()) == 3, "both jobs")
        free.touch()
        assert list(jobs) == [[2, 2], [2, 2]]
    assert len(tracker.getJobIdsForGroup()) == 4, "one of them has given way, once"
    assert "make way" not in caplog.text


@pytest.mark.timeout(600)
def test_dynamic_allocation_from_zero_executors(sessions, tmp_path, caplog):
    spark = sessions.get(
        "local-cluster[3,1,1024]", DYNAMIC | {"spark.sparktf.store": str(tmp_path)}
    )
    assert compat.executor_count(spark) == 0
    assert run(worker_count, num_workers=3) == [3, 3, 3]

    frame = frame_of(spark, ROWS)
    stages = Stages(tmp_path, (2, decommission_executor), (2, lambda: None))
    model = quiet(dense(), callbacks=[stages], num_workers=2, max_retries=0, **TRAINING).fit(frame)
    assert_unbroken(model)
    assert "has saved its work. Spark is decommissioning an executor" in caplog.text

    caplog.set_level(logging.INFO, "sparktf")
    expected = model.keras_model.evaluate(ROWS["features"], ROWS["label"], verbose=0)
    assert model.evaluate(frame)["loss"] == pytest.approx(expected, rel=1e-5)
    script = (
        "import json, os; assert len(json.loads(os.environ['TF_CONFIG'])['cluster']['worker']) == 2"
    )
    assert run_tensorflow_script(StringIO(script), 2) == {"status": "ok"}
    orca = Estimator.from_keras(model_creator=lambda config: dense(), workers_per_node=2)
    orca.fit(frame, feature_cols=["features"], label_cols=["label"], verbose=0)
    assert len(sizes_in(caplog)) == 2 and min(sizes_in(caplog)) >= 2
