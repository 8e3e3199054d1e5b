import keras
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.tuning import (
    CrossValidator,
    CrossValidatorModel,
    ParamGridBuilder,
    TrainValidationSplit,
)

from sparktf.staging.stager import Stager
from tests.support.models import classifier, dense, frame_of, quiet, table


def build(config):
    return classifier(optimizer=keras.optimizers.SGD(config["rate"]))


def test_parallel_fits_of_a_grid_share_one_staging(spark, tmp_path, monkeypatch):
    """Each fit takes two of the three slots, so the second has to wait for the first."""
    stagings, stage = [], Stager.stage_frame
    monkeypatch.setattr(Stager, "stage_frame", lambda *given: stagings.append(1) or stage(*given))
    estimator = quiet(build, epochs=5, num_workers=2, store=tmp_path)
    tuner = TrainValidationSplit(
        estimator=estimator,
        estimatorParamMaps=[{estimator.config: {"rate": rate}} for rate in (0.0, 1.0)],
        evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
        parallelism=2,
        seed=0,
    )
    untrained, trained = tuner.fit(frame_of(spark, table(200))).validationMetrics
    assert trained < 0.3 < untrained
    assert len(stagings) == 2  # the grid's, and that of the final fit
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("worker_here")
def test_cross_validation_picks_a_config_and_is_saved(spark, tmp_path):
    estimator, frame = quiet(build, epochs=5), frame_of(spark, table(200))
    grid = ParamGridBuilder().addGrid(estimator.config, [{"rate": 0.0}, {"rate": 1.0}]).build()
    evaluator = BinaryClassificationEvaluator()
    tuner = CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, seed=0
    )
    tuner.fit(frame).save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert loaded.avgMetrics[0] < 0.95 < loaded.avgMetrics[1]
    assert evaluator.evaluate(loaded.transform(frame)) > 0.95


@pytest.mark.usefixtures("worker_here")
def test_a_grid_over_the_model_scores_the_trained_weights(spark):
    options = {"optimizer": keras.optimizers.SGD(1.0), "loss": "sparse_categorical_crossentropy"}
    network, estimator = dense(units=2, activation="softmax", **options), quiet(None, epochs=5)
    before = network.get_weights()[0].copy()
    tuner = TrainValidationSplit(
        estimator=estimator,
        estimatorParamMaps=[{estimator.model: network}],
        evaluator=MulticlassClassificationEvaluator(),
        seed=0,
    )
    assert tuner.fit(frame_of(spark, table(200))).validationMetrics[0] > 0.9
    assert (network.get_weights()[0] == before).all()


@pytest.mark.usefixtures("worker_here")
@pytest.mark.parametrize("wrap", [lambda stage: stage, lambda stage: Pipeline(stages=[stage])])
def test_progress_names_the_point_of_the_grid(spark, capsys, wrap):
    estimator = quiet(build, config={"rate": 0.1}).setParams(verbose=2)
    grid = ParamGridBuilder().addGrid(estimator.batch_size, [8, 16])
    tuner = TrainValidationSplit(
        estimator=wrap(estimator),
        estimatorParamMaps=grid.addGrid(estimator.model, [build]).build(),
        evaluator=BinaryClassificationEvaluator(),
        seed=0,
    )
    tuner.fit(frame_of(spark, table(60)))
    lines = [line for line in capsys.readouterr().err.splitlines() if "Epoch 1/1:" in line]
    titles = [line.partition(" Epoch")[0] for line in lines]
    assert titles[:2] == ["[batch_size=8, model=build]", "[batch_size=16, model=build]"]
    assert titles[2:] in ([titles[0]], [titles[1]])  # the best, on all rows
