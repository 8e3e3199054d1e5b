"""`on_epoch` at the driver, Optuna's pruning, and MLflow's runs."""

import os
import socket
import threading

import keras
import mlflow
import optuna
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

import sparktf
from sparktf import SparkTFError
from tests.support.faults import Fault, kill_worker
from tests.support.models import dense, frame_of, quiet, table
from tests.support.servers import wait_until

ROWS = table(40)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    home = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{home}/runs.db")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_ID", mlflow.create_experiment("fits", home.as_uri()))
        yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


@pytest.fixture
def autolog():
    sparktf.mlflow.autolog()
    yield
    sparktf.mlflow.autolog(disable=True)


def losses(client, run):
    return [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, "loss")]


def test_the_driver_hears_of_each_epoch_once_and_stops_the_fit(spark, tmp_path, client, autolog):
    calls, logged = [], []

    def on_epoch(epoch, logs):
        calls.append((epoch, logs["loss"], os.getpid(), threading.get_ident()))
        wait_until(lambda: len(losses(client, run)) > epoch, "the epoch's metrics")
        logged.append(len(losses(client, run)))
        return epoch == 2

    kill = Fault(tmp_path / "killed", kill_worker, epoch=1, batch=0, rank=1)
    estimator = quiet(dense(), epochs=9, num_workers=2, on_epoch=on_epoch, callbacks=[kill])
    with mlflow.start_run() as run:
        model = estimator.fit(frame_of(spark, ROWS))

    history = list(enumerate(model.history["loss"]))
    assert calls == [(*each, os.getpid(), threading.get_ident()) for each in history]
    assert logged == [1, 2, 3] and losses(client, run) == history and kill.marker.exists()
    assert client.get_run(run.info.run_id).data.params["num_workers"] == "2"


def test_a_spark_action_in_on_epoch_runs_if_it_has_a_slot_and_fails_if_not(spark):
    def count(epoch, logs):
        return spark.range(9).count() == 9

    slots, frame = spark.sparkContext.defaultParallelism, frame_of(spark, ROWS)
    estimator = quiet(dense(), epochs=2, on_epoch=count, timeout=10)
    assert len(estimator.fit(frame).history["loss"]) == 1
    with pytest.raises(SparkTFError, match=r"no task slot for timeout=10 s.*lower num_workers"):
        estimator.setParams(num_workers=slots).fit(frame)


def test_optuna_prunes_a_trial_and_nothing_of_it_stays(spark, tmp_path):
    def objective(trial):
        def report(epoch, logs):
            trial.report(logs["loss"], epoch)
            if trial.should_prune():
                raise optuna.TrialPruned

        quiet(dense(), epochs=9, on_epoch=report, store=tmp_path).fit(frame_of(spark, ROWS))

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0, n_warmup_steps=2))
    study.optimize(objective, n_trials=1)

    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert list(study.trials[0].intermediate_values) == [0, 1, 2] and not os.listdir(tmp_path)


@pytest.mark.usefixtures("worker_here")
def test_keras_callback_logs_to_the_callers_run(spark, client):
    before = len(mlflow.search_runs(output_format="list"))
    estimator = quiet(dense(), epochs=2, callbacks=[mlflow.keras.MlflowCallback()])
    with mlflow.start_run() as run:
        model = estimator.fit(frame_of(spark, ROWS))

    assert losses(client, run) == list(enumerate(model.history["loss"]))
    assert client.get_run(run.info.run_id).data.params["optimizer_momentum"] == "0.0"
    assert [each.path for each in client.list_artifacts(run.info.run_id)] == ["model_summary.txt"]
    assert len(mlflow.search_runs(output_format="list")) == before + 1


@pytest.mark.usefixtures("worker_here", "autolog")
def test_a_second_fit_gets_a_child_run_and_every_metric_is_logged(spark, client):
    recall = keras.metrics.MeanAbsoluteError(name="recall@10")
    with mlflow.start_run() as run:
        for epochs in (1, 2):
            quiet(dense(metrics=[recall]), epochs=epochs).fit(frame_of(spark, ROWS))

    query = f"tags.mlflow.parentRunId = '{run.info.run_id}'"
    (child,) = mlflow.search_runs(filter_string=query, output_format="list")
    for epochs, each in enumerate([client.get_run(run.info.run_id), child], 1):
        assert each.data.params["epochs"] == str(epochs) and len(losses(client, each)) == epochs
        assert each.data.metrics.keys() == {"loss", "recall_at_10"}


@pytest.mark.usefixtures("worker_here", "autolog", "client")
@pytest.mark.timeout(100)
def test_a_server_that_never_answers_costs_the_fit_nothing(spark, caplog):
    working = mlflow.get_tracking_uri()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mlflow.set_tracking_uri(f"http://127.0.0.1:{silent.getsockname()[1]}")
        try:
            model = quiet(dense(), epochs=3).fit(frame_of(spark, ROWS))
        finally:
            mlflow.set_tracking_uri(working)

    assert len(model.history["loss"]) == 3
    assert "Could not log to MLflow: its server has not answered" in caplog.text


@pytest.mark.usefixtures("worker_here")
def test_each_fit_of_a_tuner_is_a_child_run_and_the_best_tells_its_config(
    spark, tmp_path, client, autolog
):
    from keras.optimizers import SGD

    estimator = quiet(lambda config: dense(optimizer=SGD(config["rate"])))
    grid = ParamGridBuilder().addGrid(estimator.config, [{"rate": 1e-6}, {"rate": 0.1}]).build()
    tuner = CrossValidator(estimatorParamMaps=grid, evaluator=RegressionEvaluator(), numFolds=2)
    with mlflow.start_run() as run:
        tuned = tuner.setEstimator(Pipeline(stages=[estimator])).fit(frame_of(spark, ROWS))

    query = f"tags.mlflow.parentRunId = '{run.info.run_id}'"
    children = mlflow.search_runs(filter_string=query, output_format="list")
    rates = sorted(each.data.params["config.rate"] for each in children)
    assert rates == ["0.1"] * 3 + ["1e-06"] * 2
    assert all(each.info.status == "FINISHED" and losses(client, each) for each in children)
    tuned.save(str(tmp_path / "tuned"))
    best = CrossValidatorModel.load(str(tmp_path / "tuned")).bestModel.stages[0]
    assert best.getOrDefault("config") == {"rate": 0.1}


@pytest.mark.usefixtures("worker_here")
def test_an_exception_arrives_as_itself_and_fails_the_fits_own_run(
    spark, tmp_path, client, autolog
):
    error = KeyError("mine")

    def fail(epoch, logs):
        raise error

    with pytest.raises(KeyError) as caught:
        quiet(dense(), on_epoch=fail, store=tmp_path).fit(frame_of(spark, ROWS))
    assert caught.value is error and mlflow.active_run() is None
    assert mlflow.last_active_run().info.status == "FAILED"
