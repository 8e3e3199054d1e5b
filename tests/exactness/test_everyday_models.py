"""Random layers, coupled rows and padded labels, on real workers, against Keras in one process."""

from dataclasses import replace
from functools import cache
from itertools import product

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses, metrics, ops
from keras.optimizers import SGD

from tests.support import coupling_models as coupling
from tests.support.custom_models import compiled
from tests.support.models import assert_same_weights, classifier, dense, table
from tests.support.references import (
    SHORT,
    Case,
    assert_trained_as,
    fit_cases,
    functional,
    warnings_of,
)

pytestmark = pytest.mark.timeout(900)

_random = np.random.default_rng(2)
# Each batch of 12 has a row of the greatest length, which most of its shares lack.
_lengths = np.where(np.arange(38) % 12 == 1, 7, _random.integers(1, 6, 38))
_ids = [_random.integers(1, 9, length) for length in _lengths]
TAGS = {"features": _ids, "label": [each % 3 for each in _ids]}
FLAGS = {"features": _ids, "label": [(each % 2).astype("float32") for each in _ids]}
TEXTS = {"features": np.array([" ".join(map(str, each)) for each in _ids], object)}
TEXTS["label"] = SHORT["label"][:38]
IMAGES = {"features": _random.random((26, 6, 6, 3), "float32"), "label": SHORT["label"][:26]}
FEW = table(38)
# The first rows have one label, so they alone do not show that F1 couples rows.
SORTED = {name: values[np.argsort(FEW["label"])] for name, values in FEW.items()}
VALIDATED = FEW | {"held": np.arange(38) % 3 == 0}
# The first rows are complete, so they do not show that the loss counts the known labels.
UNKNOWN = FEW | {"label": np.where((np.arange(38) > 8) & (FEW["weight"] > 1.5), -999, FEW["label"])}
ITEMS = FEW | {"label": np.arange(38, dtype="float32") % 7}


def noisy(**compile):
    shared = layers.Dropout(0.3, noise_shape=(1, 5))
    hidden = [layers.GaussianNoise(0.3), layers.Dense(5, "tanh"), layers.Dropout(0.4), shared]
    return dense(*hidden, layers.GaussianDropout(0.2), layers.AlphaDropout(0.2), **compile)


def normalised(synchronized=False, **compile):
    normalise = layers.BatchNormalization(momentum=0.5, synchronized=synchronized)
    hidden = [layers.Dense(5), normalise, layers.Activation("tanh"), layers.Dropout(0.2)]
    return dense(*hidden, optimizer=SGD(0.02), **compile)


def augmented():
    def make(x):
        for layer in (
            *(layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomZoom(0.2)),
            *(layers.RandomTranslation(0.2, 0.2), layers.RandomContrast(0.3)),
            *(layers.RandomBrightness(0.2, (0, 1)), layers.RandomCrop(5, 5), layers.Conv2D(3, 2)),
            *(
                layers.BatchNormalization(),
                layers.SpatialDropout2D(0.3),
                layers.GlobalAveragePooling2D(),
            ),
        ):
            x = layer(x)
        return layers.Dense(1)(x)

    return functional(make, (6, 6, 3), optimizer=SGD(0.005))


def attends_to_text():
    """It pads the words itself."""

    def make(text):
        ids = layers.TextVectorization(vocabulary=list("12345678"))(text)
        x = layers.Dropout(0.3, noise_shape=(1, None, 4))(
            layers.Embedding(10, 4, mask_zero=True)(ids)
        )
        x = layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x)
        return layers.Dense(1)(layers.GlobalAveragePooling1D()(layers.Dropout(0.3)(x)))

    return functional(make, (), "string")


def tagger(units=3, activation="softmax", last=lambda x: x, **compile):
    def make(ids):
        x = layers.Dropout(0.2)(layers.Embedding(9, 4, mask_zero=True)(ids))
        x = layers.GRU(3, return_sequences=True, dropout=0.2, recurrent_dropout=0.2)(x)
        return last(layers.Dense(units, activation)(x))

    return functional(make, (None,), "int64", **compile)


def remasked(make, loss, weighted_metrics=None):
    def reference():
        model = coupling.Remasked(make())
        model.compile(SGD(0.1), loss, weighted_metrics=weighted_metrics)
        return model

    return reference


def tags():
    return tagger(loss="sparse_categorical_crossentropy", metrics=["accuracy"])


def as_built(kind):
    return compiled(kind, loss=None)


def two_towers(config):
    model = coupling.TwoTowers()
    model.compile(keras.optimizers.Adam(0.02, epsilon=1e-3))
    return model


HELD_OUT = {"validation_col": "held"}
EXACT = {
    "noise": Case(noisy, FEW),
    "noise with xla": Case(lambda: noisy(jit_compile=True), FEW, reference=noisy),
    "noise eagerly": Case(lambda: noisy(run_eagerly=True), table(14)),
    "keras.random": Case(lambda: dense(layers.Dense(5), coupling.Sampling()), FEW),
    "batch norm with xla": Case(lambda: normalised(jit_compile=True), FEW, reference=normalised),
    "synchronized, not exact": Case(lambda: normalised(True), FEW, {"exact": False}),
    "augmentation": Case(augmented, IMAGES),
    "attention on text": Case(attends_to_text, TEXTS),
    "tagger": Case(
        tags,
        TAGS,
        reference=remasked(tags, "sparse_categorical_crossentropy", ["accuracy"]),
        weighs_positions=True,
    ),
    "rmse and r squared": Case(
        lambda: dense(loss=coupling.rmse, metrics=[coupling.r_squared, coupling.MeanOfBatches()]),
        VALIDATED,
        HELD_OUT | {"batch_size": 8},
    ),
    "f1": Case(lambda: classifier(metrics=[coupling.f1]), SORTED),
    "weighted mean as one number": Case(
        lambda: dense(loss=lambda y, p: ops.mean(ops.abs(ops.reshape(y, (-1, 1)) - p))),
        FEW,
        {"weight_col": "weight"},
    ),
    "in-batch mean": Case(as_built(coupling.InBatchMean), VALIDATED, HELD_OUT),
    "in-batch sum": Case(as_built(coupling.InBatchSum), FEW),
    "missing label code": Case(lambda: dense(loss=coupling.error_where_known), UNKNOWN),
    "in its own __call__": Case(lambda: dense(loss=coupling.CalledDirectly()), UNKNOWN),
    "hardest rows": Case(lambda: dense(loss=coupling.hardest), table(36)),
    "two towers": Case(two_towers, ITEMS),
    "all_gather": Case(as_built(coupling.Gathers), FEW),
    "gradients in a helper": Case(as_built(coupling.Penalised), FEW),
    "too few rows for a trial": Case(lambda: dense(coupling.NeedsThreeRows()), table(36)),
}
ON_FEWER = ["noise with xla", "batch norm with xla", "tagger", "all_gather"]
SLOW_TO_TRACE = ["augmentation", "attention on text"]
QUICK = {name: case for name, case in EXACT.items() if name not in SLOW_TO_TRACE}


def by_position():
    stateful = [metrics.Precision(name="precision"), metrics.TrueNegatives(name="negatives")]
    return tagger(1, "sigmoid", loss="binary_crossentropy", metrics=["accuracy", *stateful])


def by_row():
    return tagger(1, last=lambda x: ops.squeeze(x, -1), activation=None, loss="mse")


def sum_of_each_row(y_true, y_pred):
    return ops.mean(ops.sum(ops.square(y_true - y_pred), 1))


# Nothing is learnt, so the logs are those of `predict`.
STILL = {"epochs": 1, "validation_col": "held", "batch_size": 38}
_twice = {name: [*values, *values] for name, values in FLAGS.items()}
_twice["held"] = np.arange(76) >= 38
_tags_twice = _twice | {"label": [*TAGS["label"], *TAGS["label"]]}


def still(make):
    def model():
        made = make()
        made.optimizer.learning_rate = 0.0
        return made

    return model


PADDED = {
    "by position": Case(still(by_position), _twice, STILL),
    "by row": Case(still(by_row), _twice, STILL),
    "by batch": Case(still(lambda: tagger(1, "sigmoid", loss=losses.Dice())), _twice, STILL),
    "own metric": Case(
        still(
            lambda: tagger(
                loss="sparse_categorical_crossentropy", metrics=[coupling.RightInEachRow()]
            )
        ),
        _tags_twice,
        STILL,
    ),
}
WARNED = {
    "centred": Case(lambda: dense(layers.Dense(5, name="first"), coupling.Centred()), FEW),
    "tf.random": Case(
        lambda: dense(layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), (4,))), FEW
    ),
    "replica context": Case(as_built(coupling.GathersFromReplicas), FEW),
    "counts padding": Case(lambda: tagger(1, loss=sum_of_each_row), FLAGS),
}


def magnifies_rounding():
    """As a deep network does with the statistics of five rows, at a fraction of its cost."""
    folds = [layers.Lambda(lambda x: ops.sin(40 * x), (4,)) for _ in range(5)]
    return dense(layers.BatchNormalization(), *folds, optimizer=SGD(0.0))


SENSITIVE = {"sensitive": Case(magnifies_rounding, FEW, {"epochs": 1})}
INEXACT = {"not exact": replace(EXACT["batch norm with xla"], params={"exact": False})}


@pytest.fixture(scope="module")
def outcomes(sessions):
    return fit_cases(sessions.get(), 3, QUICK | PADDED | WARNED | SENSITIVE | INEXACT)


@pytest.fixture(scope="module")
def more_outcomes(sessions):
    cases = {name: EXACT[name] for name in SLOW_TO_TRACE + ON_FEWER}
    return fit_cases(sessions.get(), 3, cases, ON_FEWER)


@cache
def reference(name):
    return EXACT[name].in_keras()


@pytest.mark.parametrize("name", QUICK)
def test_workers_train_the_model_of_one_process(outcomes, name):
    assert_trained_as(outcomes[name, 3], *reference(name))


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "workers"), [*product(SLOW_TO_TRACE, [3]), *product(ON_FEWER, [1, 2])]
)
def test_so_do_fewer_workers_and_larger_models(more_outcomes, name, workers):
    assert_trained_as(more_outcomes[name, workers], *reference(name))


def unpadded(outcomes, name):
    """The validation logs, and each row's labels and predictions, made with no padding at all."""
    outcome, case = outcomes[name, 3], PADDED[name]
    assert not warnings_of(outcome)
    network = case.estimator().getOrDefault("model")
    padded = np.asarray(network(keras.utils.pad_sequences(_ids, padding="post")))
    predictions = [row[:length] for row, length in zip(padded, _lengths, strict=True)]
    logs = {name[4:]: values[0] for name, values in outcome.histories[0].items() if "val_" in name}
    return logs, case.rows["label"][:38], predictions


def test_padding_counts_in_no_loss_or_metric_by_position(outcomes):
    logs, *rows = unpadded(outcomes, "by position")
    y, p = (np.concatenate(each).ravel() for each in rows)
    assert logs == pytest.approx(
        {
            "loss": -np.mean(np.log(np.where(y, p, 1 - p))),
            "accuracy": np.mean(y == (p > 0.5)),
            "precision": y[p > 0.5].mean(),
            "negatives": np.sum((y == 0) & (p <= 0.5)),
        },
        rel=1e-5,
    )


def test_padding_counts_in_no_loss_by_row(outcomes):
    logs, labels, predictions = unpadded(outcomes, "by row")
    errors = [np.mean((y - p) ** 2) for y, p in zip(labels, predictions, strict=True)]
    assert logs["loss"] == pytest.approx(np.mean(errors), rel=1e-5)


def test_padding_counts_in_no_loss_by_batch(outcomes):
    logs, *rows = unpadded(outcomes, "by batch")
    y, p = (np.concatenate(each).ravel() for each in rows)
    assert logs["loss"] == pytest.approx(1 - 2 * y @ p / (y.sum() + p.sum()), rel=1e-5)


def test_padding_counts_in_no_metric_of_the_users(outcomes):
    logs, labels, predictions = unpadded(outcomes, "own metric")
    right = sum((y == p.argmax(1)).mean() for y, p in zip(labels, predictions, strict=True))
    assert logs["right"] == pytest.approx(right, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("centred", ["depends on num_workers", "first/kernel", "Centred", "value of loss"]),
        ("tf.random", ["depends on num_workers", "draw from keras.random"]),
        ("replica context", ["Call sparktf.all_gather"]),
        ("counts padding", ["'sum_of_each_row' gets labels that are padded"]),
    ],
)
def test_what_still_differs_gets_one_warning(outcomes, name, parts):
    text = warnings_of(outcomes[name, 3])
    assert [part for part in parts if part not in text] == []
    assert text.count(parts[0]) == 1


def test_the_log_names_what_gets_the_whole_batch(outcomes):
    (line,) = (each for each in outcomes["hardest rows", 3].printed if "whole batch" in each)
    assert "'hardest'" in line
    assert not [each for each in outcomes["noise", 3].printed if "whole batch" in each]


def test_magnified_rounding_gets_no_warning(outcomes):
    assert not warnings_of(outcomes["sensitive", 3])


def test_exact_false_normalises_each_share_alone_and_keeps_one_model(outcomes):
    outcome = outcomes["not exact", 3]
    assert not warnings_of(outcome)
    assert np.abs(outcome.weights[0][0] - reference("batch norm with xla")[0][0]).max() > 1e-3
    assert_same_weights(outcome.weights[2], outcome.weights[0], 0)
