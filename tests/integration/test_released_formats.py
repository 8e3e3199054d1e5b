"""What a release saved opens in every later one."""

import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from pyspark.ml import Pipeline, PipelineModel

from sparktf import KerasEstimator, KerasModel, SparkTFError
from sparktf.backends.tensorflow.fingerprint import fingerprint_before_format_3
from sparktf.orca import Estimator
from tests.support.faults import Fault
from tests.support.models import assert_same_weights, column, frame_of
from tests.support.saved_formats import ROWS, estimator

pytestmark = pytest.mark.usefixtures("worker_here")


FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def saved(request):
    return FIXTURES / request.param


def reference(epochs):
    network = estimator().getOrDefault("model")
    network.fit(ROWS["features"], ROWS["label"], 8, epochs, shuffle=False, verbose=0)
    return network


def test_a_model_predicts_alone_and_in_its_pipeline(spark, saved):
    frame, network = frame_of(spark, ROWS, 1), reference(2)
    scored = PipelineModel.load(str(saved / "pipeline-model")).transform(frame)
    expected = network(ROWS["features"])
    np.testing.assert_allclose(column(scored, "probability")[:, 1:], expected, atol=1e-5)
    model = KerasModel.load(next((saved / "pipeline-model/stages").iterdir()))
    assert_same_weights(model.keras_model.get_weights(), network.get_weights())
    assert model.history["loss"] == pytest.approx(network.history.history["loss"], rel=1e-5)


def test_an_estimator_resumes_its_run(spark, saved, tmp_path):
    loaded = KerasEstimator.load(next((saved / "pipeline/stages").iterdir()))
    assert Pipeline.load(str(saved / "pipeline")).getStages()[0].uid == loaded.uid
    shutil.copytree(saved / "store", tmp_path / "store")
    first_epoch = Fault(tmp_path / "restarted", lambda: None)
    callbacks = [*loaded.getOrDefault("callbacks"), first_epoch]
    loaded.setParams(run_id="kept", store=tmp_path / "store", epochs=3, callbacks=callbacks)
    model = loaded.fit(frame_of(spark, ROWS))
    assert_same_weights(model.keras_model.get_weights(), reference(3).get_weights())
    assert not first_epoch.marker.exists()


def test_a_run_of_format_2_knows_a_model_whose_layers_were_yet_to_be_adapted():
    """The digest is the one that the release of that format records for this model."""
    text = layers.TextVectorization(output_sequence_length=3)
    network = keras.Sequential([keras.Input((1,), dtype="string"), text, layers.Embedding(3, 2)])
    network.compile("sgd", "mse")
    assert fingerprint_before_format_3(network, {}, is_from_function=False).startswith("ede50")


def test_orcas_model_trains_on(saved):
    loaded = Estimator.from_keras()
    loaded.load(saved / "orca-model")
    loaded.get_model().fit(ROWS["features"], ROWS["label"], 8, shuffle=False, verbose=0)
    assert_same_weights(loaded.get_model().get_weights(), reference(3).get_weights())


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds Python 3.11's bytecode")
def test_classes_that_have_moved_are_found_under_their_pickled_names(spark):
    """Its callback is a `holders.Distils`, with a fitted model and two estimators."""
    holding = KerasEstimator.load(FIXTURES / "format-1/estimator-holding-models")
    (callback,) = holding.getOrDefault("callbacks")

    teacher = callback.teacher
    assert_same_weights(teacher.keras_model.get_weights(), reference(2).get_weights())
    assert teacher._network.signature.features[0].shape == (4,)
    assert callback.orca.predict(ROWS["features"]).shape == (24, 1)
    with pytest.raises(SparkTFError, match="`epochs` must be a whole number"):
        callback.estimator.setParams(epochs=0)
    refitted = callback.estimator.setParams(epochs=2).fit(frame_of(spark, ROWS))
    assert refitted.history["loss"] == pytest.approx(teacher.history["loss"], rel=1e-5)
