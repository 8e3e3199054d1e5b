"""The estimator and the model on PyTorch, through Spark, in an environment without TensorFlow."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import SQLTransformer
from pyspark.ml.tuning import TrainValidationSplit
from torch import nn

import sparktf
from sparktf import KerasEstimator, KerasModel, SparkTFError
from tests.pytorch import cases
from tests.pytorch.cases import MODULES, REVIEWS
from tests.support.faults import Fault, kill_worker
from tests.support.models import assert_same_weights, column, dense, frame_of, quiet, table

pytestmark = pytest.mark.timeout(240)
ROWS = table(48)
X, Y = ROWS["features"], ROWS["label"]


@pytest.fixture(scope="module")
def spark(sessions):
    return sessions.get("local[2]", {})


def own_model():
    """Its classes are in no module, as those of a notebook."""

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.stack = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))

        def forward(self, x):
            return self.stack(x).tanh()

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.block = Block()

        def call(self, x, training=None):
            return self.block(x)

    keras.utils.set_random_seed(1)
    model = Model()
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5), "mse")
    return model


def in_keras(epochs):
    model = own_model()
    model.fit(X, Y, 12, epochs, shuffle=False, verbose=0)
    return model


def assert_scores_as(scored, reference, name="prediction"):
    expected = reference.predict(X, verbose=0)[:, 0]
    np.testing.assert_allclose(column(scored, name), expected, atol=1e-5)


@pytest.fixture(scope="module")
def fitted(spark):
    first = SQLTransformer(statement="SELECT features, label FROM __THIS__")
    estimator = quiet(own_model(), batch_size=12, epochs=2, num_workers=2)
    return Pipeline(stages=[first, estimator]).fit(frame_of(spark, ROWS))


def test_a_pipeline_trains_scores_and_evaluates_as_keras(spark, fitted):
    frame, reference, model = frame_of(spark, ROWS), in_keras(2), fitted.stages[-1]
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
    assert_scores_as(fitted.transform(frame), reference)
    loss = reference.evaluate(X, Y, 12, verbose=0)
    assert model.evaluate(frame)["loss"] == pytest.approx(loss, abs=1e-5)

    model.register_udf("on_torch")
    scored = spark.sql("SELECT on_torch(features).prediction AS p FROM {rows}", rows=frame)
    assert_scores_as(scored, reference, "p")


def test_a_saved_pipeline_scores_and_trains_on(spark, fitted, tmp_path):
    frame = frame_of(spark, ROWS)
    fitted.save(str(tmp_path / "saved"))
    loaded = PipelineModel.load(str(tmp_path / "saved"))
    assert_scores_as(loaded.transform(frame), in_keras(2))

    quiet(loaded.stages[-1], batch_size=12).save(str(tmp_path / "estimator"))
    further = KerasEstimator.load(str(tmp_path / "estimator")).fit(frame)
    assert_same_weights(further.keras_model.get_weights(), in_keras(3).get_weights())


def test_what_format_3_saved_scores_and_trains(spark):
    frame, folder = frame_of(spark, ROWS), Path(__file__).parents[1] / "fixtures/format-3"
    assert_scores_as(KerasModel.load(str(folder / "torch-model")).transform(frame), in_keras(2))
    refitted = KerasEstimator.load(str(folder / "torch-estimator")).fit(frame)
    assert_same_weights(refitted.keras_model.get_weights(), in_keras(2).get_weights())


def test_mlflow_scores_in_a_process_that_has_never_seen_the_classes(fitted, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "runs").as_uri())
    with mlflow.start_run():
        logged = sparktf.mlflow.log_model(fitted.stages[-1], "model")
    program = (
        "import json, sys, mlflow, pandas\n"
        "rows = pandas.DataFrame({'features': json.load(sys.stdin)})\n"
        "print(mlflow.pyfunc.load_model(sys.argv[1]).predict(rows).prediction.tolist())"
    )
    monkeypatch.delenv("KERAS_BACKEND")
    command = [sys.executable, "-c", program, logged.model_uri]
    printed = subprocess.check_output(command, input=json.dumps(X.tolist()), text=True)
    expected = in_keras(2).predict(X, verbose=0)[:, 0]
    np.testing.assert_allclose(json.loads(printed.splitlines()[-1]), expected, atol=1e-5)


def test_a_killed_worker_changes_nothing(spark, set_conf, tmp_path):
    set_conf("spark.sparktf.checkpointSeconds", "0")
    case = MODULES["convolutions, batch norm and dropout"]
    kill = Fault(tmp_path / "killed", kill_worker, epoch=1, batch=2)
    options = {"num_workers": 2, "callbacks": [kill], "run_id": "run", "store": tmp_path / "store"}
    model = case.estimator(**options).fit(frame_of(spark, case.rows))
    assert kill.marker.exists()
    assert_same_weights(model.keras_model.get_weights(), case.in_keras()[0])


def test_a_wrapped_hugging_face_model_scores_uneven_texts_in_their_order(spark):
    network = cases.text_classifier()
    model = KerasModel(model=network, preprocess=cases.tokenize, feature_cols=["text"])
    expected = network.predict(cases.tokenize(REVIEWS), verbose=0)
    scored = model.transform(frame_of(spark, REVIEWS))
    np.testing.assert_allclose(column(scored, "rawPrediction"), expected, atol=1e-5)


def test_an_export_opens_in_keras_and_in_sparktf(spark, tmp_path):
    network, file = dense(), tmp_path / "model.keras"
    model = KerasModel(model=network, feature_cols=["features"])
    with pytest.raises(SparkTFError, match="needs TensorFlow's backend"):
        model.export(tmp_path / "saved_model")
    model.export(file)
    assert_same_weights(keras.saving.load_model(file).get_weights(), network.get_weights(), 0)
    opened = KerasModel(model=str(file), feature_cols=["features"])
    assert_scores_as(opened.transform(frame_of(spark, ROWS)), network)


@pytest.mark.full
def test_a_tuner_chooses_the_better_params(spark):
    estimator = quiet(own_model(), batch_size=12)
    grid = [{estimator.epochs: epochs} for epochs in (1, 10)]
    options = {"estimatorParamMaps": grid, "evaluator": RegressionEvaluator(), "seed": 0}
    tuned = TrainValidationSplit(estimator=estimator, **options).fit(frame_of(spark, table(200)))
    assert len(tuned.bestModel.history["loss"]) == 10


def test_the_cluster_is_found_ready(spark, capsys):
    assert sparktf.check_cluster(spark)
    assert "PyTorch" in capsys.readouterr().out


def test_a_model_of_tensorflow_says_which_backend_it_needs(spark):
    with pytest.raises(SparkTFError, match="KERAS_BACKEND=tensorflow"):
        PipelineModel.load("tests/fixtures/format-2/pipeline-model").stages[
            -1
        ].keras_model.summary()


@pytest.mark.parametrize(
    "use",
    [
        lambda: sparktf.run,
        lambda: importlib.import_module("sparktf.orca"),
        lambda: importlib.import_module("sparktf.cloud").run("train.py"),
    ],
)
def test_what_needs_tensorflow_names_the_alternative(use):
    assert importlib.util.find_spec("tensorflow") is None
    with pytest.raises(SparkTFError, match=r"needs TensorFlow.*Use KerasEstimator"):
        use()
