"""Tasks on Spark: `transform` against their own `predict`, saving, and training on."""

import keras
import numpy as np
import pytest

from sparktf import KerasModel, SparkTFError
from sparktf.model.saved import files
from tests.pretrained import tasks
from tests.pretrained.tasks import PHOTOS, REVIEWS, batches
from tests.support.models import assert_same_weights, column, frame_of, quiet

pytestmark = pytest.mark.timeout(300)
TEXT, LABEL = REVIEWS["text"], REVIEWS["label"]


@pytest.fixture
def spark(sessions):
    """Its Python workers have imported nothing, as on a cluster."""
    return sessions.get("local[2]", {})


def assert_scores_as(model, frame, task, rows, name="prediction"):
    found = column(model.transform(frame), name)
    np.testing.assert_allclose(found, task.predict(batches(rows), verbose=0), atol=1e-5)


def test_a_task_with_lora_is_fitted_scored_saved_and_trained_on(spark, tmp_path, worker_here):
    def make():
        return tasks.text_classifier(lora=True, vocabulary_size=250_000)

    frame = frame_of(spark, REVIEWS | {"label": np.array(["bad", "good"])[LABEL]})
    options = {"feature_cols": ["text"], "batch_size": 12}
    run = {"run_id": "tuning", "store": str(tmp_path / "store")}
    quiet(make(), **options, **run).fit(frame).save(str(tmp_path / "model"))
    model = KerasModel.load(str(tmp_path / "model"))

    expected = make()
    expected.fit(batches(TEXT, LABEL), verbose=0)
    assert model.classes == ["bad", "good"]
    assert_scores_as(model, frame, expected, TEXT, "rawPrediction")
    assert model._network.signature.trims_padding
    size = sum(each.nbytes for each in expected.get_weights())
    assert size < files.size(tmp_path / "model") < 1.2 * size
    assert size < files.size(tmp_path / "store") < 1.2 * size
    assert model._network.notes.lost is None

    expected.fit(batches(TEXT, LABEL), verbose=0)
    further = quiet(model, **options).fit(frame).keras_model
    assert_same_weights(further.get_weights(), expected.get_weights())
    assert len(further.trainable_weights) == len(expected.trainable_weights)
    further.backbone.save_lora_weights(str(tmp_path / "adapter.lora.h5"))


def test_a_task_with_sentence_pieces_is_fitted_and_scored(spark, worker_here):
    frame, expected = frame_of(spark, REVIEWS, 1), tasks.with_sentence_pieces()
    expected.fit(batches(TEXT, LABEL), verbose=0)
    model = quiet(tasks.with_sentence_pieces(), feature_cols=["text"], batch_size=12).fit(frame)
    assert_scores_as(model, frame, expected, TEXT, "rawPrediction")


@pytest.mark.full
def test_a_quantized_task_with_lora_is_exported(tmp_path):
    task = tasks.text_classifier()
    task.backbone.quantize("int8")
    task.backbone.enable_lora(2)
    KerasModel(model=task, feature_cols=["text"]).export(tmp_path / "task.keras")
    found = keras.saving.load_model(tmp_path / "task.keras").predict(batches(TEXT), verbose=0)
    np.testing.assert_allclose(found, task.predict(batches(TEXT), verbose=0), atol=1e-3)


def test_an_embedder_scores_untrained_in_the_order_of_the_rows(spark):
    task, texts = tasks.embedder(), tasks.texts(400)
    model = KerasModel(model=task, feature_cols=["text"])
    assert model._network.signature.trims_padding
    assert_scores_as(model, frame_of(spark, {"text": texts}, 1), task, texts)


def test_an_image_classifier_scores_as_its_own_predict(spark):
    task = tasks.image_classifier()
    model = KerasModel(model=task, feature_cols=["image"])
    assert_scores_as(model, frame_of(spark, PHOTOS, 1), task, PHOTOS["image"], "rawPrediction")


def test_images_of_several_sizes_are_not_padded_unseen(spark, no_workers):
    images = [image[: 8 + at % 2] for at, image in enumerate(PHOTOS["image"])]
    frame = frame_of(spark, PHOTOS | {"image": images})
    with pytest.raises(SparkTFError, match="`preprocess`"):
        quiet(tasks.image_classifier(), feature_cols=["image"]).fit(frame)
    with pytest.raises(SparkTFError, match="`preprocess`"):
        KerasModel(model=tasks.image_classifier(), feature_cols=["image"]).transform(frame)


@pytest.mark.full
def test_a_language_model_gives_every_position_and_is_evaluated(spark, worker_here):
    task, frame = tasks.causal_lm(), frame_of(spark, {"text": TEXT}, 1)
    model = KerasModel(model=task, feature_cols=["text"])
    assert_scores_as(model, frame, task, TEXT)
    expected = task.evaluate(batches(TEXT, size=32), verbose=0, return_dict=True)
    assert model.evaluate(frame) == pytest.approx(expected, rel=1e-5)


def test_a_tokenizer_in_preprocess_and_a_model_that_sees_its_padding(spark):
    """The mean is over all positions, so trimming would change it."""
    task = tasks.text_classifier()
    mean = keras.ops.mean(task.backbone.output["sequence_output"], axis=1)
    network, tokenize = keras.Model(task.backbone.input, mean), task.preprocessor
    model = KerasModel(
        model=network, feature_cols=["text"], preprocess=lambda x: tokenize(x["text"])
    )
    assert_scores_as(model, frame_of(spark, {"text": TEXT}, 1), network, tokenize(TEXT))
    assert not model._network.signature.trims_padding
    assert "tensorflow_text" in model._network.signature.libraries[0]


def test_weights_for_labels_that_a_preprocessor_makes_are_refused(spark, no_workers):
    frame = frame_of(spark, REVIEWS)
    with pytest.raises(SparkTFError, match="weight_col would be ignored"):
        quiet(tasks.masked_lm(), feature_cols=["text"], weight_col="label").fit(frame)
