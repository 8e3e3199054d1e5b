"""Rows, metrics and refusals, on three real workers."""

import keras
import numpy as np
import pytest
from keras import layers
from keras.optimizers import SGD
from pyspark.sql import functions as F

from tests.support.faults import own_rank
from tests.support.models import assert_same_weights, dense, quiet, table

pytestmark = pytest.mark.timeout(180)

ROWS = table(101)
NEAR_100 = {"features": table(65)["features"] + 100, "label": table(65)["label"]}
SORTED = {
    name: values[np.argsort(table(10_000)["label"])] for name, values in table(10_000).items()
}


def counter(rows):
    """A model whose metric is how often each row, numbered by its label, was seen."""

    class Seen(keras.Metric):
        def __init__(self, name="seen", **kwargs):
            super().__init__(name=name, **kwargs)
            self.counts = self.add_variable((rows,), "zeros")

        def update_state(self, y_true, y_pred, sample_weight=None):
            ids = keras.ops.cast(keras.ops.reshape(y_true, [-1]), "int32")
            self.counts.assign_add(keras.ops.sum(keras.ops.one_hot(ids, rows), 0))

        def result(self):
            return self.counts

    return dense(optimizer=SGD(0.0), metrics=[Seen()])


def numbered(frame):
    return frame.select(F.array(*[F.lit(1.0)] * 4).alias("features"), F.col("id").alias("label"))


def labelled(labels):
    return {"features": np.ones((len(labels), 4)), "label": np.asarray(labels)}


def counted(count, **params):
    return quiet(counter(count), **{"shuffle": True, "epochs": 2, "batch_size": 100} | params)


class StopsOnRankOne(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        print("batch", batch, logs["loss"])
        self.model.stop_training = batch == 2 and own_rank() == 1


class SetsItsRank(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.model.weights[1].assign(np.full(5, own_rank()))


def normalises():
    return dense(layers.BatchNormalization(momentum=0.1))


def sorted_fit():
    keras.utils.set_random_seed(1)
    normalised = [layers.Dense(8), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    model = dense(
        *normalised, activation="sigmoid", loss="binary_crossentropy", metrics=["accuracy"]
    )
    return quiet(model, shuffle=True, batch_size=100, epochs=2, validation_split=0.1)


def history(outcome):
    assert not outcome.error, outcome.error
    return outcome.histories[0]


def test_every_row_of_uneven_and_empty_partitions_is_used_once_in_each_epoch(spark):
    uneven = spark.range(0, 1000, 1, 1).union(spark.range(1000, 1010, 1, 1))
    uneven = uneven.union(spark.range(1010, 1017, 1, 12))
    seen = np.array(counted(1017, num_workers=3).fit(numbered(uneven)).history["seen"])
    assert seen.shape == (2, 1017) and (seen == 1).all()


def test_so_are_fewer_rows_than_workers(ranks):
    assert history(ranks.fit(counted(2), labelled([0, 1]), 3))["seen"] == [[1, 1], [1, 1]]


def test_short_epochs_go_on_where_the_last_stopped_and_each_pass_has_a_new_order(ranks):
    estimator = counted(50, batch_size=10, steps_per_epoch=2, epochs=5)
    seen = np.array(history(ranks.fit(estimator, labelled(range(50)), 3))["seen"])
    assert (seen.sum(axis=1) == 20).all()
    assert (seen.sum(axis=0) == 2).all()
    assert seen[:2].max() == seen[3:].max() == 1
    assert (seen[:2].sum(axis=0) != seen[3:].sum(axis=0)).any()


def test_a_split_of_a_random_frame_has_no_overlap_and_stays_fixed(spark):
    is_kept = F.udf(np.random.rand, "double").asNondeterministic()() < 0.5
    rows = numbered(spark.range(400).where(is_kept))
    found = counted(400, validation_split=0.25, num_workers=2).fit(rows).history
    training, validation = np.array(found["seen"]), np.array(found["val_seen"])
    assert (training + validation).max() == 1
    assert (training[0] == training[1]).all()
    assert validation[0].sum() == round((training[0] + validation[0]).sum() / 4)


def test_the_loss_is_that_of_all_rows_after_2000_steps(ranks):
    zero = keras.Sequential([keras.Input((4,)), layers.Dense(1, kernel_initializer="zeros")])
    zero.compile(SGD(0.0), "mae")
    outcome = ranks.fit(quiet(zero, batch_size=3), labelled([0] * 3000 + [10] * 3000), 3, "aaa")
    assert history(outcome)["loss"] == pytest.approx([5.0])


@pytest.mark.parametrize("count", [33, 1])
def test_validation_covers_exactly_the_marked_rows(ranks, count):
    rows, model = ROWS | {"held": np.arange(101) >= 101 - count}, dense()
    outcome = ranks.fit(quiet(dense(), validation_col="held"), rows, 3)
    found = history(outcome)["val_loss"]
    model.set_weights(outcome.weights[0])
    errors = np.asarray(model(ROWS["features"][-count:]))[:, 0] - ROWS["label"][-count:]
    assert found == pytest.approx([np.mean(errors**2)], rel=1e-5)


def test_moving_statistics_are_those_of_keras_also_far_from_zero(ranks):
    outcome, model = ranks.fit(quiet(normalises(), epochs=3), NEAR_100, 3), normalises()
    model.fit(NEAR_100["features"], NEAR_100["label"], epochs=3, shuffle=False, verbose=0)
    assert history(outcome)
    np.testing.assert_allclose(outcome.weights[0][2:4], model.get_weights()[2:4], 1e-4)


def test_an_empty_share_does_not_disturb_moving_statistics(ranks):
    outcome = ranks.fit(quiet(normalises(), epochs=3, exact=False), NEAR_100, 3)
    assert history(outcome)
    mean, variance = outcome.weights[0][2:4]
    assert np.abs(mean - 100).max() < 2
    assert ((variance > 0) & (variance < 5)).all()
    assert_same_weights(outcome.weights[2], outcome.weights[0], 0)


def test_rows_sorted_by_label_train_well_and_repeatably(ranks):
    first, second = (ranks.fit(sorted_fit(), SORTED, 3) for _ in range(2))
    assert history(first)["val_accuracy"][-1] > 0.96
    assert_same_weights(second.weights[0], first.weights[0], 0)


def test_one_workers_stop_ends_all_at_that_batch(ranks):
    estimator = quiet(dense(), batch_size=12, epochs=3, callbacks=[StopsOnRankOne()])
    outcome, model = ranks.fit(estimator, ROWS, 3), dense()
    assert len(history(outcome)["loss"]) == 1
    model.fit(ROWS["features"][:36], ROWS["label"][:36], 12, shuffle=False, verbose=0)
    assert_same_weights(outcome.weights[0], model.get_weights())
    lines = [line for line in outcome.printed if line.startswith("batch")]
    assert (len(lines), len(set(lines))) == (9, 3)


def test_what_cannot_be_right_is_refused(ranks):
    parting = quiet(dense(), callbacks=[SetsItsRank()])
    assert "/bias, so the model would depend on num_workers" in ranks.fit(parting, ROWS, 2).error
    diverging = quiet(dense(layers.Dense(5), optimizer=SGD(1e6)), epochs=9)
    assert "The loss became" in ranks.fit(diverging, ROWS, 3).error
