"""Real workers give the weights and the history of Keras in one process."""

import logging
from dataclasses import dataclass, field
from functools import cache

import keras
import numpy as np
import pytest
from keras import layers, losses
from keras.optimizers import SGD
from packaging.version import Version

from tests.support import custom_models as custom
from tests.support.launches import fit_together
from tests.support.models import assert_same_weights, classifier, dense, frame_of, quiet, table

pytestmark = pytest.mark.timeout(600)

ROWS = table(101)
# With three workers, the last batch of 12 leaves one of them without a row.
SHORT = table(98)
_random = np.random.default_rng(1)
IDS = {"features": _random.integers(0, 9, (98, 4)), "label": SHORT["label"]}
_sequences = [_random.integers(1, 9, length) for length in _random.integers(1, 7, 98)]
TAGS = {"features": _sequences, "label": [each % 3 for each in _sequences]}
TEXTS = {"features": _sequences, "label": SHORT["label"]}


@dataclass
class Case:
    model: object  # a function that gives a model, or a `build` function
    rows: dict = field(default_factory=lambda: ROWS)
    params: dict = field(default_factory=dict)
    tolerance: float = 1e-5
    reference: object = (
        None  # another model for one process, which gets a weight of 1 for each label
    )


def functional(make, shape=(4,), dtype="float32", optimizer=None, loss="mse", **compile):
    keras.utils.set_random_seed(1)
    inputs = keras.Input(shape, dtype=dtype)
    model = keras.Model(inputs, make(inputs))
    model.compile(optimizer or SGD(0.1), loss, **compile)
    return model


def embedded(optimizer=None, **compile):
    def make(ids):
        parts = [layers.Flatten()(layers.Embedding(rows, 3)(ids)) for rows in (9, 5000)]
        return layers.Dense(1)(layers.Concatenate()(parts))

    return functional(make, dtype="int64", optimizer=optimizer, **compile)


def tagger(kind="metrics"):
    def make(ids):
        return layers.Dense(3, "softmax")(layers.Embedding(9, 4, mask_zero=True)(ids))

    loss = losses.SparseCategoricalCrossentropy()
    return functional(make, (None,), "int64", loss=loss, **{kind: ["accuracy"]})


def recurrent():
    def make(ids):
        return layers.Dense(1)(layers.SimpleRNN(3)(layers.Embedding(9, 4, mask_zero=True)(ids)))

    return functional(make, (None,), "int64")


def synchronised(**compile):
    normalise = layers.BatchNormalization(synchronized=True, momentum=0.5)
    return dense(
        layers.Dense(5), normalise, layers.Activation("tanh"), optimizer=SGD(0.02), **compile
    )


def half_precision():
    hidden = layers.Dense(5, "tanh", dtype="mixed_float16")
    return dense(hidden, optimizer=keras.optimizers.LossScaleOptimizer(SGD(0.1), 128.0))


def without_input():
    start = keras.initializers.GlorotUniform(seed=1)
    model = keras.Sequential([layers.Dense(1, kernel_initializer=start)])
    model.compile(SGD(0.1), "mse")
    return model


def two_outputs():
    def make(x):
        return [layers.Dense(1, name="y")(x), layers.Dense(1, "sigmoid", name="b")(x)]

    return functional(make, loss=["mse", "binary_crossentropy"], loss_weights=[1, 0.5])


WEIGHTED = {"weight_col": "weight"}
COMMON = {
    "plain": Case(lambda: classifier(metrics=["accuracy", keras.metrics.AUC(name="auc")])),
    "l2": Case(
        lambda: dense(layers.Dense(5, "tanh", kernel_regularizer="l2", activity_regularizer="l1"))
    ),
    "row weights": Case(lambda: dense(weighted_metrics=["mae"]), params=WEIGHTED),
    "class weights": Case(classifier, params={"class_weight": {0: 0.5, 1: 3.0}}),
    "global_clipnorm": Case(lambda: dense(optimizer=SGD(0.1, global_clipnorm=0.2))),
    "clipvalue": Case(lambda: dense(optimizer=SGD(0.1, clipvalue=0.05))),
    "accumulation": Case(lambda: dense(optimizer=SGD(0.1, gradient_accumulation_steps=2))),
    "schedule and ema": Case(
        lambda: dense(
            optimizer=SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 3, 0.5), use_ema=True)
        )
    ),
    "embedding": Case(embedded, IDS),
}
UNCOMMON = {
    "subclassed": Case(custom.compiled(custom.Subclassed), SHORT),
    "activity in own layer": Case(lambda: dense(custom.Shifted(activity_regularizer="l2")), SHORT),
    "no input": Case(without_input, SHORT),
    "own step": Case(custom.compiled(custom.OwnStep, None), SHORT),
    "gan": Case(custom.gan, SHORT, {"label_cols": []}),
    "sum": Case(lambda: dense(optimizer=SGD(0.01), loss=losses.MeanSquaredError("sum")), SHORT),
    # Older Keras counts padding in a metric that has no weights.
    "masked loss": Case(tagger, TAGS, reference=lambda: tagger("weighted_metrics")),
    "masked recurrence": Case(recurrent, TEXTS),
    "synchronised batch norm": Case(lambda: synchronised(jit_compile=True), SHORT, tolerance=1e-4),
    "loss scaling": Case(half_precision, SHORT, tolerance=2e-3),
    "clipped sparse adam": Case(
        lambda: embedded(keras.optimizers.Adam(0.01, global_clipnorm=0.1)), IDS
    ),
    "xla": Case(lambda: classifier(jit_compile=True, metrics=["accuracy"]), SHORT),
    "eager": Case(lambda: classifier(run_eagerly=True, metrics=["accuracy"]), table(26)),
    "two outputs": Case(two_outputs, table(96), {"label_cols": ["weight", "label"]}),
}
if Version(keras.__version__) >= Version("3.7"):  # which brought this reduction
    UNCOMMON["mean_with_sample_weight"] = Case(
        lambda: dense(loss=losses.MeanSquaredError("mean_with_sample_weight")), SHORT, WEIGHTED
    )
CASES = COMMON | UNCOMMON
TRANSPORTS = {1: "none", 2: "shared memory", 3: "strategy"}


def model_of(case):
    keras.utils.set_random_seed(1)
    return case.model if case.model.__code__.co_varnames[:1] == ("config",) else case.model()


@cache
def reference(name):
    case = CASES[name]
    model = case.reference() if case.reference else model_of(case)
    model = model if isinstance(model, keras.Model) else model({})
    pad = keras.utils.pad_sequences
    data = {
        name: pad(values, padding="post") if isinstance(values, list) else values
        for name, values in case.rows.items()
    }
    labels = [data[each] for each in case.params.get("label_cols", ["label"])]
    weights = (
        np.ones(labels[0].shape) if case.reference else data.get(case.params.get("weight_col"))
    )
    history = model.fit(
        data["features"],
        labels[0] if len(labels) == 1 else labels or None,
        sample_weight=weights,
        class_weight=case.params.get("class_weight"),
        batch_size=12,
        epochs=2,
        shuffle=False,
        verbose=0,
    )
    return model.get_weights(), history.history


@pytest.fixture(scope="module")
def outcomes(sessions):
    spark = sessions.get()
    frames = {id(case.rows): frame_of(spark, case.rows) for case in CASES.values()}

    def fit(case):
        estimator = quiet(model_of(case), batch_size=12, epochs=2, **case.params)
        return estimator, frames[id(case.rows)]

    return fit_together(spark, 3, {name: fit(CASES[name]) for name in CASES}, list(CASES))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("workers", TRANSPORTS)
def test_workers_train_the_model_of_one_process(outcomes, workers, name):
    outcome, tolerance = outcomes[name, workers], CASES[name].tolerance
    weights, history = reference(name)
    assert not outcome.error, outcome.error
    assert outcome.transport == TRANSPORTS[workers]
    assert_same_weights(outcome.weights[0], weights, tolerance)
    assert outcome.histories[0].keys() == history.keys()
    for metric, values in history.items():
        np.testing.assert_allclose(outcome.histories[0][metric], values, tolerance, tolerance)
    for rank in range(1, workers):
        assert_same_weights(outcome.weights[rank], outcome.weights[0], 0)
        assert outcome.histories[rank] == outcome.histories[0]


@pytest.mark.parametrize(("shares", "transport"), [(True, "shared memory"), (False, "strategy")])
def test_a_whole_fit_is_exact_on_each_transport(spark, set_conf, caplog, shares, transport):
    set_conf("spark.sparktf.sharedMemory", shares)
    estimator = quiet(model_of(CASES["plain"]), batch_size=12, epochs=2, num_workers=2)
    with caplog.at_level(logging.INFO, "sparktf"):
        model = estimator.fit(frame_of(spark, ROWS))

    assert f"Transport between workers: {transport}." in caplog.messages
    weights, history = reference("plain")
    assert_same_weights(model.keras_model.get_weights(), weights)
    assert model.history == {name: pytest.approx(each, abs=1e-5) for name, each in history.items()}
