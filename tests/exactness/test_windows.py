"""With `window`, several workers train as Keras does on windows that were cut by hand."""

import numpy as np
import pytest
import tensorflow as tf

from sparktf.batches.order import Position, Schedule
from tests.support.faults import Fault
from tests.support.library import SGD, keras, layers
from tests.support.models import quiet
from tests.support.references import assert_trained_as, functional
from tests.support.series import Cut, fit_in_keras, forecaster, last_of_each_series, sales

pytestmark = pytest.mark.timeout(180)
TABLE = sales()
BOTH = ["sales", "price"]


def windowed(model, window, **params):
    window = {"by": ["store"], "order": "day", **window}
    options = {"feature_cols": BOTH, "label_cols": ["sales"], "batch_size": 8, "epochs": 2}
    return quiet(model, window=window, **options | params)


def test_shuffled_and_weighted_windows_with_a_gap_and_a_split(ranks):
    def batch(cut):
        return cut.x(*BOTH), cut.y("sales"), cut.y("weight").mean(axis=1)

    window = {"length": 5, "horizon": 3, "every": 1}
    options = {"shuffle": True, "weight_col": "weight", "validation_split": 0.25}
    training, validation = Cut.of(TABLE, **window).split(last_of_each_series(TABLE, 0.25))
    schedule = Schedule(len(training), 8, seed=0, shuffle=True, window_rows=1000)
    orders = [next(schedule.windows(Position(epoch), 0, 1)).rows for epoch in range(2)]

    outcome = ranks.fit(windowed(forecaster(), window, **options), TABLE, 3)

    assert_trained_as(outcome, *fit_in_keras(forecaster(), batch, training, validation, orders))


def test_named_inputs_with_ids_and_text_and_a_weight_for_each_step(ranks):
    def build():
        keras.utils.set_random_seed(1)
        kinds = {"numbers": ((4, 2), "float32"), "item": ((4,), "int64"), "sky": ((4,), "string")}
        x = {name: keras.Input(kind[0], dtype=kind[1], name=name) for name, kind in kinds.items()}
        sky = layers.StringLookup(vocabulary=["fog", "rain", "sun"])(x["sky"])
        parts = [x["numbers"], layers.Embedding(6, 2)(x["item"]), layers.Embedding(4, 2)(sky)]
        hidden = layers.Flatten()(layers.Concatenate()(parts))
        model = keras.Model(x, layers.Reshape((3, 2))(layers.Dense(6)(hidden)))
        model.compile(SGD(0.05), "mse", weighted_metrics=["mae"])
        return model

    def batch(cut):
        x = {"numbers": cut.x(*BOTH), "item": cut.x("item"), "sky": cut.x("weather")}
        return x, cut.y(*BOTH), cut.y("weight")

    window = {"length": 4, "horizon": 3, "stride": 2}
    columns = {"numbers": BOTH, "item": "item", "sky": "weather"}
    table = TABLE.assign(held=TABLE["day"].between(12, 18))
    options = {"label_cols": BOTH, "weight_col": "weight", "validation_col": "held"}

    outcome = ranks.fit(windowed(build(), window, feature_cols=columns, **options), table, 2)

    cuts = Cut.of(table, **window).split(table["held"])
    assert_trained_as(outcome, *fit_in_keras(build(), batch, *cuts))


def test_a_run_beyond_the_cache_resumes_on_other_workers(ranks, tmp_path):
    def make(by="store", **params):
        window = {"by": by, "length": 5, "horizon": 3}
        return windowed(forecaster(), window, shuffle=True, **params)

    table = sales((200, 9, 60, 8, 8, 30))
    conf = {"spark.sparktf.cacheSize": "8k", "spark.sparktf.checkpointSeconds": "0"}
    fault = Fault(tmp_path / "failed", lambda: 1 / 0, epoch=1, batch=2)
    whole = ranks.fit(make(), table, 1, conf=conf)
    broken = ranks.fit(make(callbacks=[fault]), table, 2, conf=conf, run=tmp_path)
    assert "ZeroDivisionError" in broken.error

    other = ranks.fit(make(by="shop"), table.assign(shop=table["store"]), 1, run=tmp_path)
    assert 'began with window={"by": ["store"]' in other.error
    resumed = ranks.fit(make(callbacks=[fault]), table, 3, conf=conf, run=tmp_path)

    assert_trained_as(resumed, whole.weights[0], whole.histories[0])


def next_item(last=None, loss="sparse_categorical_crossentropy"):
    def network(ids):
        hidden = layers.GlobalAveragePooling1D()(layers.Embedding(6, 3, mask_zero=True)(ids))
        return last(hidden) if last else layers.Dense(6, "softmax")(hidden)

    return functional(network, (None,), "int32", loss=loss)


def two_items():
    def last(hidden):
        return layers.Softmax()(layers.Reshape((2, 6))(layers.Dense(12)(hidden)))

    return next_item(last)


def two_heads():
    def network(x):
        hidden = layers.Flatten()(x)
        steps = layers.Reshape((2, 2), name="both")(layers.Dense(4)(hidden))
        return layers.Dense(2, name="total")(hidden), steps

    return functional(network, (4, 2), loss=["mse", "mae"])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.recurrent = layers.GRU(3, kernel_initializer="ones", recurrent_initializer="zeros")
        self.last = layers.Dense(1, kernel_initializer="ones")

    def call(self, x):
        return self.last(self.recurrent(x))


def subclassed():
    model = Subclassed()
    model.compile(SGD(0.05), "mse")
    return model


def pinball(y, predicted):
    errors, levels = y - predicted, np.array([0.1, 0.5, 0.9], "f")
    return keras.ops.mean(keras.ops.maximum(levels * errors, (levels - 1) * errors), -1)


def flat(units, shape=(4, 2), **options):
    return lambda: functional(lambda x: layers.Dense(units)(layers.Flatten()(x)), shape, **options)


def stacked(columns):
    return tf.cast(tf.stack([columns["sales"], columns["price"]], -1), tf.float32)


def with_itself(columns):
    return (tf.cast(columns["sales"], tf.float32),) * 2


ITEMS = {"feature_cols": ["item"], "label_cols": ["item"]}
SKIES = {"fog": 0, "rain": 1, "sun": 2}
# Each has its model, what its window has besides a length of 4, its Params and its batch in Keras.
MODELS = {
    "next item": (next_item, {}, ITEMS, lambda cut: (cut.x("item"), cut.y("item")[:, 0])),
    "next two items": (
        two_items,
        {"horizon": 2},
        ITEMS | {"weight_col": "weight"},
        lambda cut: (cut.x("item"), cut.y("item"), cut.y("weight")),
    ),
    "text labels": (
        flat(3, loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True)),
        {},
        {"label_cols": ["weather"]},
        lambda cut: (cut.x(*BOTH), np.vectorize(SKIES.get)(cut.y("weather")[:, 0])),
    ),
    "two heads": (
        two_heads,
        {"horizon": 2},
        {"label_cols": {"total": "sales", "both": BOTH}, "weight_col": "weight"},
        lambda cut: (
            cut.x(*BOTH),
            (cut.y("sales"), cut.y(*BOTH)),
            cut.y("weight").mean(axis=1, keepdims=True),
        ),
    ),
    "subclassed": (
        subclassed,
        {},
        {"feature_cols": ["sales"]},
        lambda cut: (cut.x("sales")[..., None], cut.y("sales")),
    ),
    "quantiles": (flat(3, loss=pinball), {}, {}, lambda cut: (cut.x(*BOTH), cut.y("sales"))),
    "two labels of one step": (
        flat(2),
        {},
        {"label_cols": BOTH},
        lambda cut: (cut.x(*BOTH), cut.y(*BOTH)[:, 0]),
    ),
    "preprocess": (
        flat(2),
        {"horizon": 2},
        {"preprocess": stacked},
        lambda cut: (cut.x(*BOTH), cut.y("sales")),
    ),
    "autoencoder": (
        flat(4, (4,)),
        {"horizon": 0},
        {"feature_cols": ["sales"], "label_cols": [], "preprocess": with_itself},
        lambda cut: (cut.x("sales"), cut.x("sales")),
    ),
    "arrays beside numbers": (
        flat(1, (4, 3)),
        {},
        {"feature_cols": ["pair", "weight"]},
        lambda cut: (cut.x(*BOTH, "weight"), cut.y("sales")),
    ),
    "one series": (flat(1), {"by": []}, {}, lambda cut: (cut.x(*BOTH), cut.y("sales"))),
}


@pytest.mark.parametrize(
    "name",
    [
        each if each == "next item" else pytest.param(each, marks=pytest.mark.full)
        for each in MODELS
    ],
)
def test_everyday_models(ranks, name):
    build, window, params, batch = MODELS[name]
    table = sales((40,)) if name == "one series" else TABLE
    table = table.assign(pair=table[BOTH].to_numpy().tolist())
    given = {key: value for key, value in window.items() if value != 0}

    outcome = ranks.fit(windowed(build(), {"length": 4, **given}, **params), table, 3)

    assert_trained_as(outcome, *fit_in_keras(build(), batch, Cut.of(table, 4, **window)))
    assert not outcome.undivided
