"""Real workers give the weights and the history of Keras in one process."""

import logging
from functools import cache
from itertools import product

import pytest

from tests.exactness.common_cases import CASES, COMMON
from tests.support import custom_models as custom
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.references import ROWS, Case, assert_divided_as_stated, assert_trained_as

pytestmark = pytest.mark.timeout(180)

# Three workers have uneven shares, and at a last batch one has none. Two share memory.
RUNS = [*product(CASES, [3]), *product(COMMON, [1]), *product(["plain", "embedding", "xla"], [2])]


@cache
def reference(name):
    return CASES[name].in_keras()


@pytest.mark.parametrize(("name", "workers"), RUNS)
def test_workers_train_the_model_of_one_process(ranks, name, workers):
    outcome = CASES[name].on(ranks, workers, machines="aa" if workers == 2 else None)
    assert_trained_as(outcome, *reference(name), CASES[name].tolerance)
    assert_divided_as_stated(outcome, CASES[name], workers)
    assert outcome.transport == {1: "none", 2: "shared memory", 3: "TLS"}[workers]


@pytest.mark.parametrize("name", ["adagrad", "several buffers", "batch norm"])
def test_so_do_workers_of_which_some_share_a_machine(ranks, name):
    outcome = CASES[name].on(ranks, 3, machines="aba")
    assert_trained_as(outcome, *reference(name))
    assert outcome.transport == "shared memory and TLS"


@pytest.mark.parametrize(
    ("name", "conf", "transport"),
    [
        ("plain", {}, "shared memory"),
        ("plain", {"sharedMemory": False}, "TLS"),
        ("clipped sparse adam", {"sharedMemory": False, "transport": "strategy"}, "strategy"),
        ("coupled loss", {"sharedMemory": False, "transport": "strategy"}, "strategy"),
    ],
)
def test_a_whole_fit_is_exact_on_each_transport(spark, set_conf, caplog, name, conf, transport):
    for key, value in conf.items():
        set_conf(f"spark.sparktf.{key}", value)
    estimator = CASES[name].estimator(num_workers=2)
    with caplog.at_level(logging.INFO, "sparktf"):
        model = estimator.fit(frame_of(spark, CASES[name].rows))

    assert f"Transport between workers: {transport}." in caplog.messages
    weights, history = reference(name)
    assert_same_weights(model.keras_model.get_weights(), weights)
    assert model.history == {name: pytest.approx(each, abs=1e-5) for name, each in history.items()}


@pytest.mark.parametrize("least", [None, 1])
def test_a_step_that_cannot_be_divided_trains_on_one_worker_and_says_why(spark, caplog, least):
    case = Case(custom.compiled(custom.HiddenSum, None), ROWS)
    with caplog.at_level(logging.WARNING, "sparktf"):
        model = case.estimator(num_workers=2, min_workers=least).fit(frame_of(spark, ROWS))

    (line,) = (each for each in caplog.messages if "one worker trains it" in each)
    assert line.startswith("The model's train_step may compare or mix the rows")
    assert "reduce in " in line and "custom_models.py, line" in line
    assert_same_weights(model.keras_model.get_weights(), case.in_keras()[0])


def test_a_sequential_model_gets_the_labels_that_preprocess_makes(ranks):
    rows = table(24)
    columns = {"feature_cols": list(rows)[:2], "batch_size": 12, "epochs": 2}
    estimator = quiet(dense(), preprocess=lambda x: (x["features"], x["label"] * 2), **columns)
    assert "returns the labels too" in ranks.fit(estimator, rows, 1).error

    outcome = ranks.fit(estimator.setParams(label_cols=[]), rows, 1)
    assert_trained_as(outcome, *Case(dense, rows | {"label": rows["label"] * 2}).in_keras())
