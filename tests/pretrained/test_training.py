"""Tasks, and models whose labels are unusual, on real workers against their own `fit`."""

import keras
import keras_rs
import numpy as np
import pytest

from tests.pretrained import tasks
from tests.pretrained.tasks import PHOTOS, REVIEWS, fitted
from tests.support.models import quiet
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(240)
TEXT, LABEL = REVIEWS["text"], REVIEWS["label"]


def on_workers(ranks, model, rows, workers=2, **params):
    outcome = ranks.fit(quiet(model, batch_size=12, epochs=2, **params), rows, workers)
    assert not outcome.undivided
    return outcome


def test_a_text_classifier_with_lora(ranks):
    outcome = on_workers(ranks, tasks.text_classifier(lora=True), REVIEWS, 3, feature_cols=["text"])
    assert_trained_as(outcome, *fitted(tasks.text_classifier(lora=True), TEXT, LABEL))
    assert not outcome.coupled


def test_an_image_classifier(ranks):
    outcome = on_workers(ranks, tasks.image_classifier(), PHOTOS, feature_cols=["image"])
    assert_trained_as(outcome, *fitted(tasks.image_classifier(), *PHOTOS.values()), 1e-4)


def test_a_causal_language_model_makes_its_labels(ranks):
    outcome = on_workers(ranks, tasks.causal_lm(), {"text": TEXT}, feature_cols=["text"])
    assert_trained_as(outcome, *fitted(tasks.causal_lm(), TEXT))


def test_a_masked_language_model_masks_the_same_words_on_any_number_of_workers(ranks):
    one, two = (
        on_workers(ranks, tasks.masked_lm(), {"text": TEXT}, workers, feature_cols=["text"])
        for workers in (1, 2)
    )
    assert not one.error, one.error
    assert_trained_as(two, one.weights[0], one.histories[0])
    assert np.abs(one.weights[0][0] - tasks.masked_lm().get_weights()[0]).max() > 1e-3


@pytest.mark.full
def test_pairs_of_texts_with_class_weights(ranks):
    params = {"feature_cols": ["text", "other"], "class_weight": {0: 1.0, 1: 3.0}}
    outcome = on_workers(ranks, tasks.text_classifier(), REVIEWS, **params)
    pairs = TEXT, REVIEWS["other"]
    expected = fitted(tasks.text_classifier(), pairs, LABEL, class_weight=params["class_weight"])
    assert_trained_as(outcome, *expected)


def test_token_arrays_of_uneven_length_with_a_padding_mask(ranks):
    def without_preprocessor():
        task = tasks.text_classifier()
        task.preprocessor = None
        for layer in task._flatten_layers():  # which units are dropped depends on the padding
            if isinstance(layer, keras.layers.Dropout):
                layer.rate = 0.0
        return task

    padded = {k: np.asarray(v) for k, v in tasks.text_classifier().preprocessor(TEXT).items()}
    lengths = padded["padding_mask"].sum(1)
    rows = {k: [x[:n] for x, n in zip(v, lengths, strict=True)] for k, v in padded.items()}
    columns = {name: [name] for name in padded}
    outcome = on_workers(
        ranks, without_preprocessor(), rows | {"label": LABEL}, feature_cols=columns
    )
    assert_trained_as(outcome, *fitted(without_preprocessor(), padded, LABEL))


class Retrieval(keras.Model):
    """As in keras-rs's guide: two outputs, of which `predictions` is not there in training."""

    def __init__(self):
        super().__init__()
        self.users, self.films = keras.layers.Embedding(9, 4), keras.layers.Embedding(20, 4)
        self.retrieval = keras_rs.layers.BruteForceRetrieval(k=3, return_scores=False)
        self.error = keras.losses.MeanSquaredError()

    def build(self, input_shape):
        self.users.build(input_shape)
        self.films.build(input_shape)
        self.retrieval.candidate_embeddings = self.films.embeddings
        self.retrieval.build(input_shape)
        super().build(input_shape)

    def call(self, inputs, training=False):
        found = {"user_embeddings": self.users(inputs)}
        if not training:
            found["predictions"] = self.retrieval(found["user_embeddings"])
        return found

    def compute_loss(self, x, y, y_pred, sample_weight, training=True):
        scores = keras.ops.sum(y_pred["user_embeddings"] * self.films(y["film"]), 1, keepdims=True)
        return self.error(keras.ops.expand_dims(y["rating"], -1), scores, sample_weight)


def retrieval():
    keras.utils.set_random_seed(1)
    model = Retrieval()
    model.build((None,))
    model.compile(keras.optimizers.SGD(0.5))
    return model


RATINGS = {"user": np.arange(26) % 9, "film": np.arange(26) * 7 % 20}
RATINGS["rating"] = np.linspace(0, 1, 26, dtype="float32")
RATED = {name: RATINGS[name] for name in ("film", "rating")}


@pytest.mark.parametrize(
    "params",
    [
        {"feature_cols": ["user"], "label_cols": {"film": ["film"], "rating": ["rating"]}},
        {
            "feature_cols": list(RATINGS),
            "label_cols": [],
            "preprocess": lambda x: (x["user"], {"film": x["film"], "rating": x["rating"]}),
        },
    ],
    ids=["from columns", "from preprocess"],
)
def test_a_retrieval_model_with_labels_that_match_no_output(ranks, params):
    outcome = on_workers(ranks, retrieval(), RATINGS, **params)
    assert_trained_as(outcome, *fitted(retrieval(), RATINGS["user"], RATED))


def test_a_ranking_model_with_a_pairwise_loss(ranks):
    def ranker():
        keras.utils.set_random_seed(1)
        parts = [keras.layers.Embedding(20, 4), keras.layers.Dense(1), keras.layers.Flatten()]
        model = keras.Sequential([keras.Input((5,), dtype="int64"), *parts])
        metrics = [keras_rs.metrics.NDCG(k=3, name="ndcg", shuffle_ties=False)]
        model.compile(
            keras.optimizers.SGD(0.5), keras_rs.losses.PairwiseHingeLoss(), metrics=metrics
        )
        return model

    random = np.random.default_rng(0)
    rows = {"features": np.array([random.permutation(20)[:5] for _ in range(26)])}
    rows["label"] = random.integers(0, 4, (26, 5)).astype("float32")
    assert_trained_as(on_workers(ranks, ranker(), rows), *fitted(ranker(), *rows.values()))
