"""Rows, metrics and refusals, on three real workers."""

import keras
import numpy as np
import pytest
from keras import layers
from keras.optimizers import SGD
from pyspark.sql import functions as F

from tests.support import custom_models as custom
from tests.support.launches import fit_together
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table

pytestmark = pytest.mark.timeout(600)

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


class StopsOnRankOne(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        import os

        print("batch", batch, logs["loss"])
        self.model.stop_training = batch == 2 and '"index": 1' in os.environ["TF_CONFIG"]


def normalises():
    return dense(layers.BatchNormalization(momentum=0.1))


def sorted_fit():
    keras.utils.set_random_seed(1)
    normalised = [layers.Dense(8), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
    model = dense(
        *normalised, activation="sigmoid", loss="binary_crossentropy", metrics=["accuracy"]
    )
    return quiet(model, shuffle=True, batch_size=100, epochs=2, validation_split=0.1)


@pytest.fixture(scope="module")
def outcomes(sessions):
    spark = sessions.get()
    rows, ordered, near_100 = (frame_of(spark, each) for each in (ROWS, SORTED, NEAR_100))
    uneven = spark.range(0, 1000, 1, 1).union(spark.range(1000, 1010, 1, 1))
    uneven = uneven.union(spark.range(1010, 1011, 1, 1))
    halves = numbered(spark.range(6000)).withColumn(
        "label", (F.col("label") >= 3000).cast("int") * 10
    )
    random_rows = numbered(
        spark.range(400).where(F.udf(np.random.rand, "double").asNondeterministic()() < 0.5)
    )
    zero = keras.Sequential([keras.Input((4,)), layers.Dense(1, kernel_initializer="zeros")])
    zero.compile(SGD(0.0), "mae")

    def held_out(count):
        return frame_of(spark, ROWS | {"held": np.arange(101) >= 101 - count})

    def counted(count, **params):
        return quiet(counter(count), **{"shuffle": True, "epochs": 2, "batch_size": 100} | params)

    fits = {
        "uneven files": (counted(1011), numbered(uneven)),
        "mostly empty partitions": (counted(7), numbered(spark.range(0, 7, 1, 12))),
        "fewer rows than workers": (counted(2), numbered(spark.range(2))),
        "steps_per_epoch": (
            counted(50, batch_size=10, steps_per_epoch=2, epochs=5),
            numbered(spark.range(50)),
        ),
        "random rows": (counted(400, validation_split=0.25), random_rows),
        "halves": (quiet(zero, batch_size=3), halves),
        "33 held out": (quiet(dense(), validation_col="held"), held_out(33)),
        "1 held out": (quiet(dense(), validation_col="held"), held_out(1)),
        "near 100": (quiet(normalises(), epochs=3), near_100),
        "near 100, not exact": (quiet(normalises(), epochs=3, exact=False), near_100),
        "sorted": (sorted_fit(), ordered),
        "sorted again": (sorted_fit(), ordered),
        "stop": (quiet(dense(), batch_size=12, epochs=3, callbacks=[StopsOnRankOne()]), rows),
        "hidden sum": (quiet(custom.compiled(custom.HiddenSum, None)), rows),
        "row state": (quiet(dense(custom.RemembersRows())), rows),
        "maximum": (quiet(dense(metrics=[custom.WorstError()])), rows),
        "nan": (quiet(dense(layers.Dense(5), optimizer=SGD(1e6)), epochs=9), rows),
    }
    return {name: outcome for (name, _), outcome in fit_together(spark, 3, fits).items()}


def history(outcome):
    assert not outcome.error, outcome.error
    return outcome.histories[0]


@pytest.mark.parametrize(
    "name", ["uneven files", "mostly empty partitions", "fewer rows than workers"]
)
def test_every_row_is_used_once_in_each_epoch(outcomes, name):
    seen = np.array(history(outcomes[name])["seen"])
    assert len(seen) == 2
    assert (seen == 1).all()


def test_short_epochs_go_on_where_the_last_stopped_and_each_pass_has_a_new_order(outcomes):
    seen = np.array(history(outcomes["steps_per_epoch"])["seen"])
    assert (seen.sum(axis=1) == 20).all()
    assert (seen.sum(axis=0) == 2).all()
    assert seen[:2].max() == seen[3:].max() == 1
    assert (seen[:2].sum(axis=0) != seen[3:].sum(axis=0)).any()


def test_a_split_of_a_random_frame_has_no_overlap_and_stays_fixed(outcomes):
    found = history(outcomes["random rows"])
    training, validation = np.array(found["seen"]), np.array(found["val_seen"])
    assert (training + validation).max() == 1
    assert (training[0] == training[1]).all()
    assert validation[0].sum() == round((training[0] + validation[0]).sum() / 4)


def test_the_loss_is_that_of_all_rows_after_2000_steps(outcomes):
    assert history(outcomes["halves"])["loss"] == pytest.approx([5.0])


@pytest.mark.parametrize("count", [33, 1])
def test_validation_covers_exactly_the_marked_rows(outcomes, count):
    outcome, model = outcomes[f"{count} held out"], dense()
    found = history(outcome)["val_loss"]
    model.set_weights(outcome.weights[0])
    errors = np.asarray(model(ROWS["features"][-count:]))[:, 0] - ROWS["label"][-count:]
    assert found == pytest.approx([np.mean(errors**2)], rel=1e-5)


def test_moving_statistics_are_those_of_keras_also_far_from_zero(outcomes):
    model = normalises()
    model.fit(NEAR_100["features"], NEAR_100["label"], epochs=3, shuffle=False, verbose=0)
    assert history(outcomes["near 100"])
    np.testing.assert_allclose(outcomes["near 100"].weights[0][2:4], model.get_weights()[2:4], 1e-4)


def test_an_empty_share_does_not_disturb_moving_statistics(outcomes):
    outcome = outcomes["near 100, not exact"]
    assert history(outcome)
    mean, variance = outcome.weights[0][2:4]
    assert np.abs(mean - 100).max() < 2
    assert ((variance > 0) & (variance < 5)).all()
    assert_same_weights(outcome.weights[2], outcome.weights[0], 0)


def test_rows_sorted_by_label_train_well_and_repeatably(outcomes):
    assert history(outcomes["sorted"])["val_accuracy"][-1] > 0.96
    assert_same_weights(outcomes["sorted again"].weights[0], outcomes["sorted"].weights[0], 0)


def test_one_workers_stop_ends_all_at_that_batch(outcomes):
    outcome, model = outcomes["stop"], dense()
    assert len(history(outcome)["loss"]) == 1
    model.fit(ROWS["features"][:36], ROWS["label"][:36], 12, shuffle=False, verbose=0)
    assert_same_weights(outcome.weights[0], model.get_weights())
    lines = [line for line in outcome.printed if line.startswith("batch")]
    assert (len(lines), len(set(lines))) == (9, 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hidden sum", "The loss grows with the number of rows"),
        ("row state", "/last, so the model would depend on num_workers"),
        ("maximum", "the metric 'worst' is not a sum over batches"),
        ("nan", "The loss became"),
    ],
)
def test_what_cannot_be_right_is_refused(outcomes, name, message):
    assert message in outcomes[name].error
