"""Random layers, coupled rows and padded labels, on real workers, against Keras in one process."""

from dataclasses import replace
from functools import cache
from itertools import product

import keras
import numpy as np
import pytest
from keras import layers, losses, metrics, ops

from tests.exactness.everyday_cases import CASES, FLAGS, LENGTHS, ROWS_OF_IDS, TAGS
from tests.support import coupling_models as coupling
from tests.support.models import assert_same_weights
from tests.support.references import Case, assert_divided_as_stated, assert_trained_as, functional

pytestmark = pytest.mark.timeout(180)


def tagger(units=3, activation="softmax", last=lambda x: x, **compile):
    def make(ids):
        x = layers.SimpleRNN(3, return_sequences=True)(layers.Embedding(9, 4, mask_zero=True)(ids))
        return last(layers.Dense(units, activation)(x))

    return functional(make, (None,), "int64", **compile)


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
PADDED["sum of each row"] = Case(still(lambda: tagger(1, loss=sum_of_each_row)), _twice, STILL)
ON_TWO = ["noise with xla", "batch norm with xla", "tagger", "all_gather", "centred"]


@cache
def reference(name):
    return CASES[name].in_keras()


@pytest.mark.parametrize(
    ("name", "workers"),
    [
        *product(CASES, [3]),
        *(pytest.param(*each, marks=pytest.mark.full) for each in product(ON_TWO, [1, 2])),
    ],
)
def test_workers_train_the_model_of_one_process(ranks, name, workers):
    outcome = CASES[name].on(ranks, workers)
    assert_trained_as(outcome, *reference(name))
    assert_divided_as_stated(outcome, CASES[name], workers)


def unpadded(ranks, name):
    """The validation logs, and each row's labels and predictions, made with no padding at all."""
    outcome, case = PADDED[name].on(ranks, 2), PADDED[name]
    assert not outcome.error, outcome.error
    network = case.estimator().getOrDefault("model")
    padded = np.asarray(network(keras.utils.pad_sequences(ROWS_OF_IDS, padding="post")))
    predictions = [row[:length] for row, length in zip(padded, LENGTHS, strict=True)]
    logs = {name[4:]: values[0] for name, values in outcome.histories[0].items() if "val_" in name}
    return logs, case.rows["label"][:38], predictions


def test_padding_counts_in_no_loss_or_metric_by_position(ranks):
    logs, *rows = unpadded(ranks, "by position")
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


def test_padding_counts_in_no_loss_by_row(ranks):
    logs, labels, predictions = unpadded(ranks, "by row")
    errors = [np.mean((y - p) ** 2) for y, p in zip(labels, predictions, strict=True)]
    assert logs["loss"] == pytest.approx(np.mean(errors), rel=1e-5)


def test_padding_counts_in_no_loss_by_batch(ranks):
    logs, *rows = unpadded(ranks, "by batch")
    y, p = (np.concatenate(each).ravel() for each in rows)
    assert logs["loss"] == pytest.approx(1 - 2 * y @ p / (y.sum() + p.sum()), rel=1e-5)


def test_padding_counts_in_no_metric_of_the_users(ranks):
    logs, labels, predictions = unpadded(ranks, "own metric")
    right = sum((y == p.argmax(1)).mean() for y, p in zip(labels, predictions, strict=True))
    assert logs["right"] == pytest.approx(right, rel=1e-5)


def test_padding_counts_in_no_loss_that_sums_each_row_and_gives_one_number(ranks):
    logs, labels, predictions = unpadded(ranks, "sum of each row")
    errors = [np.sum((y - p[:, 0]) ** 2) for y, p in zip(labels, predictions, strict=True)]
    assert logs["loss"] == pytest.approx(np.mean(errors), rel=1e-5)


def largest_row(y_true, y_pred):
    return ops.max(ops.sum(ops.square(y_true - y_pred), 1))


def by_hand(masks):
    def model():
        made = tagger(1, loss=None)

        def compute_loss(x, y, y_pred, sample_weight, training):
            counted = ops.cast(x != 0, "float32") if masks else 1
            return ops.mean(ops.square(ops.reshape(y, ops.shape(x)) - y_pred[..., 0]) * counted)

        made.compute_loss = compute_loss
        return made

    return Case(model, FLAGS)


def test_other_losses_are_refused_if_they_count_padding(ranks):
    error = Case(lambda: tagger(1, loss=largest_row), FLAGS).on(ranks, 1).error
    assert "'largest_row' gets labels that are padded" in error
    assert "own loss gets labels that are padded" in by_hand(masks=False).on(ranks, 1).error
    assert_trained_as(by_hand(masks=True).on(ranks, 1), *by_hand(masks=True).in_keras())


def test_exact_false_normalises_each_share_alone_and_keeps_one_model(ranks):
    outcome = replace(CASES["batch norm with xla"], params={"exact": False}).on(ranks, 3)
    assert np.abs(outcome.weights[0][0] - reference("batch norm with xla")[0][0]).max() > 1e-3
    assert_same_weights(outcome.weights[2], outcome.weights[0], 0)


def test_exact_false_divides_any_step_and_still_logs_the_right_metrics(ranks):
    hidden, largest = (
        replace(CASES[name], params={"exact": False}) for name in ("hidden sum", "largest error")
    )
    assert len(hidden.on(ranks, 2).weights) == 2
    assert_trained_as(largest.on(ranks, 2), *reference("largest error"))
