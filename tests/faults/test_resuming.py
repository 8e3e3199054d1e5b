"""A broken run ends as an unbroken one does, callbacks and their files included."""

import csv
import os
import signal
import threading

import numpy as np
import pytest
import tensorflow as tf

from sparktf import SparkTFError
from tests.support.faults import Fault
from tests.support.launches import launch_here
from tests.support.library import IS_LEGACY, callbacks, keras, layers
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.servers import wait_until

ROWS = table(101)


class Scripted(callbacks.Callback):
    """The second epoch is the best."""

    def on_epoch_end(self, epoch, logs=None):
        logs["val_scripted_loss"] = [3.0, 1.0, 2.0, 2.5, 2.6, 2.7, 2.8][epoch]


def eventful(folder, *faults, **params):
    keras.utils.set_random_seed(1)
    watch = {"monitor": "val_scripted_loss", "mode": "min"}
    middle = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3)]
    everything = [
        Scripted(),
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        callbacks.ReduceLROnPlateau(patience=2, factor=0.5, **watch),
        callbacks.EarlyStopping(patience=4, restore_best_weights=True, **watch),
        callbacks.ModelCheckpoint(
            f"{folder}/best/{{epoch}}/model.keras", save_best_only=True, **watch
        ),
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.TensorBoard(folder / "board"),
        *faults,
    ]
    model = dense(*middle, optimizer=keras.optimizers.Adam(0.01), metrics=["mae"])
    options = {"epochs": 7, "batch_size": 12, "shuffle": True, "validation_split": 0.2}
    return quiet(model, callbacks=everything, store=folder / "store", **options | params)


def crash():
    print("about to crash")
    raise KeyError("crash")


@pytest.fixture
def often(spark):
    """Checkpoints within epochs."""
    spark.conf.set("spark.sparktf.checkpointSeconds", "0")
    yield
    spark.conf.unset("spark.sparktf.checkpointSeconds")


def test_a_killed_worker_is_relaunched_and_nothing_shows(spark, tmp_path, caplog, request):
    frame, whole, broken = frame_of(spark, ROWS), tmp_path / "whole", tmp_path / "broken"
    # With a batch hook, the workers add up their metrics after each step, which rounds otherwise.
    idle = Fault(tmp_path / "never", crash, epoch=-1)
    expected = eventful(whole, idle, num_workers=2).fit(frame)
    request.getfixturevalue("often")
    kill = Fault(tmp_path / "pid", lambda: os.kill(os.getpid(), signal.SIGKILL), 3, 4, rank=1)
    model = eventful(broken, kill, num_workers=2).fit(frame)

    assert "Rank 1 on" in caplog.text
    assert "killed by signal 9" in caplog.text
    assert model.history == expected.history
    assert_same_weights(model.keras_model.get_weights(), expected.keras_model.get_weights(), 0)
    assert len(model.history["loss"]) == 6
    rates = model.history["lr" if IS_LEGACY else "learning_rate"]
    assert np.divide(rates[1:], rates[:-1]) == pytest.approx([0.9, 0.9, 0.9, 0.45, 0.9])
    assert (broken / "log.csv").read_text() == (whole / "log.csv").read_text()
    assert [row["epoch"] for row in csv.DictReader((broken / "log.csv").open())] == list("012345")
    assert sorted(each.name for each in (broken / "best").iterdir()) == ["1", "2"]
    best = keras.saving.load_model(f"{broken}/best/2/model.keras")
    assert_same_weights(model.keras_model.get_weights(), best.get_weights(), 0)
    assert len(list((whole / "board/train").glob("*tfevents*"))) == 1
    assert not list((broken / "store").iterdir())


@pytest.mark.usefixtures("often")
def test_an_exception_is_not_retried_and_the_run_resumes_on_fewer_workers(
    spark, tmp_path, monkeypatch, caplog
):
    frame, reference = frame_of(spark, ROWS), dense(optimizer=keras.optimizers.Adam(0.01))
    fault = Fault(tmp_path / "pid", crash, epoch=1, batch=3, rank=1)
    options = {"run_id": "a-run", "store": tmp_path, "batch_size": 12, "epochs": 3}
    with pytest.raises(SparkTFError, match=r"^Rank 1 on \S+ raised KeyError: 'crash'") as caught:
        quiet(reference, callbacks=[fault], num_workers=2, **options).fit(frame)
    assert 'raise KeyError("crash")' in str(caught.value)
    assert "Relaunching" not in caplog.text
    assert "at org.apache" not in str(caught.value)
    assert "[rank 1] about to crash" in next(tmp_path.glob("sparktf-run-a-run/log-*")).read_text()

    monkeypatch.setattr("sparktf.engine.fitting.launch", launch_here)
    first_epoch = Fault(tmp_path / "never", crash)
    model = quiet(reference, callbacks=[first_epoch], **options).fit(frame)
    expected = reference.fit(ROWS["features"], ROWS["label"], 12, 3, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
    assert model.history["loss"] == pytest.approx(expected.history["loss"], rel=1e-5)


@pytest.mark.usefixtures("worker_here")
class TestNamedRuns:
    def test_a_damaged_checkpoint_is_passed_over_and_more_epochs_continue(self, spark, tmp_path):
        frame, store = frame_of(spark, ROWS), tmp_path / "store"
        estimator = quiet(dense(), run_id="r", store=store, epochs=2)
        estimator.fit(frame)
        (run,) = store.iterdir()
        (whole,) = run.glob("checkpoint-*")
        (run / "checkpoint-000001000.zip").write_bytes(whole.read_bytes()[:500])
        first_epoch = Fault(tmp_path / "never", crash)
        model = estimator.setParams(epochs=3, callbacks=[first_epoch]).fit(frame)
        reference = dense()
        reference.fit(ROWS["features"], ROWS["label"], epochs=3, shuffle=False, verbose=0)
        assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
        assert run.stat().st_mode & 0o077 == 0
        for params, rows, message in [
            ({"model": dense(layers.Dense(5, "relu"))}, frame, "began with another model"),
            ({"label_cols": ["weight"]}, frame, r"label_cols=\['label'\] \(now \['weight'\]\)"),
            ({}, frame.limit(50), r"rows=101 \(now 50\)"),
            ({}, frame.withColumn("label", 1 - frame.label), "other values in its rows"),
            ({"epochs": 1}, frame, "has reached epoch 3"),
        ]:
            with pytest.raises(SparkTFError, match=message):
                estimator.copy().setParams(**params).fit(rows)

    @pytest.mark.parametrize(
        "held_out", [{"validation_split": 0.3}, {"validation_col": "held", "run_id": None}]
    )
    def test_rows_in_another_order_give_the_unbroken_result(self, spark, tmp_path, held_out):
        # Ids that a float cannot tell apart are all that some of the rows differ in.
        ids = np.arange(101) + 10**9
        rows = {"id": ids, "features": ROWS["features"][ids % 7], "label": ids % 2.0}
        frame = frame_of(spark, rows | {"held": ids % 5 == 0}, 3)

        def preprocess(columns):
            return columns["features"] + tf.cast(columns["id"] % 11, tf.float64)[:, None] / 9

        options = {"feature_cols": ["id", "features"], "preprocess": preprocess, "shuffle": True}
        options |= {"batch_size": 8, "epochs": 3, "store": tmp_path, "run_id": "r"} | held_out
        unbroken = quiet(dense(), **options | {"run_id": None}).fit(frame)
        with pytest.raises(KeyError):
            quiet(dense(), callbacks=[Fault(tmp_path / "a", crash, epoch=2)], **options).fit(frame)
        (run,) = tmp_path.glob("sparktf-run-*")
        options["run_id"] = run.name.removeprefix("sparktf-run-")
        first_epoch = Fault(tmp_path / "never", crash)

        reordered = frame.repartition(4).sortWithinPartitions(frame.id.desc())
        resumed = quiet(dense(), callbacks=[first_epoch], **options).fit(reordered)

        weights = (each.keras_model.get_weights() for each in (resumed, unbroken))
        assert_same_weights(*weights, 0)
        assert resumed.history["val_loss"] == pytest.approx(unbroken.history["val_loss"], 1e-6)

    def test_what_else_makes_another_job_is_refused(self, spark, tmp_path):
        frame = frame_of(spark, ROWS)
        start, other = (quiet(dense(), epochs=epochs).fit(frame) for epochs in (1, 2))
        estimator = quiet(start, run_id="r", store=tmp_path)
        assert estimator.fit(frame).history == estimator.fit(frame.coalesce(1)).history
        for params, rows, message in [
            ({}, frame.orderBy("weight"), "its rows in another order"),
            ({"exact": False}, frame, r"exact=True \(now False\)"),
            ({"model": other}, frame, "another KerasModel"),
        ]:
            with pytest.raises(SparkTFError, match=message):
                estimator.copy().setParams(**params).fit(rows)

    def test_another_preprocess_cannot_resume(self, spark, tmp_path):
        def fit(scale):
            options = {"preprocess": lambda columns: columns["features"] * scale}
            return quiet(dense(), run_id="r", store=tmp_path, **options).fit(frame_of(spark, ROWS))

        assert fit(0.5).history == fit(0.5).history
        with pytest.raises(SparkTFError, match="began with another preprocess"):
            fit(0.25)

    def test_a_live_run_is_refused(self, spark, tmp_path):
        frame, go = frame_of(spark, ROWS), tmp_path / "go"
        hold = Fault(tmp_path / "pid", lambda: wait_until(go.exists, "the second fit"))
        estimator = quiet(dense(), run_id="r", store=tmp_path, callbacks=[hold])
        first = threading.Thread(target=estimator.fit, args=(frame,))
        first.start()
        try:
            wait_until(hold.marker.exists, "the first fit")
            with pytest.raises(SparkTFError, match="The run 'r' is live"):
                estimator.fit(frame)
        finally:
            go.touch()
            first.join()

    def test_backup_and_restore_resumes_and_then_cleans_up(self, spark, tmp_path):
        frame, store = frame_of(spark, ROWS), tmp_path / "store"
        backup = callbacks.BackupAndRestore(str(tmp_path / "backup"))
        (tmp_path / "log.csv").write_text("earlier\n")
        both = [backup, callbacks.CSVLogger(tmp_path / "log.csv", append=True)]
        estimator = quiet(dense(), store=store, epochs=3)
        with pytest.raises(KeyError):
            estimator.setParams(callbacks=[*both, Fault(tmp_path / "a", crash, epoch=2)]).fit(frame)
        model = estimator.setParams(callbacks=[*both, Fault(tmp_path / "b", crash, 1)]).fit(frame)
        assert len(model.history["loss"]) == 3
        lines = (tmp_path / "log.csv").read_text().splitlines()
        assert [line.partition(",")[0] for line in lines] == ["earlier", "0", "1", "2"]
        assert not (tmp_path / "backup").exists()
        assert not list(store.iterdir())


def test_a_callback_that_blocks_is_warned_of_with_its_stack(spark, tmp_path, caplog):
    def wait_for_the_warning():
        wait_until((tmp_path / "warned").exists, "the warning", 60)

    def note(record):
        if "wait_for_the_warning" in record.getMessage():
            (tmp_path / "warned").touch()
        return True

    caplog.handler.addFilter(note)
    blocking = Fault(tmp_path / "pid", wait_for_the_warning, batch=1, rank=1)
    try:
        quiet(dense(), num_workers=2, timeout=5, callbacks=[blocking]).fit(frame_of(spark, ROWS))
    finally:
        caplog.handler.removeFilter(note)
    assert "[rank 1] No step has been done for timeout=5 s. This rank is at:" in caplog.text
