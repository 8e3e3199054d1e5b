"""Models whose tables are updated lazily, on real workers, against Keras in one process."""

import io
import os
import shutil
import signal
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stdout
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.optimizers import SGD, Adam, AdamW, Nadam, RMSprop

from sparktf.store.location import Location
from sparktf.training import checkpoints
from tests.support import recommenders
from tests.support.faults import Fault, own_rank
from tests.support.models import assert_same_weights, column, frame_of, quiet
from tests.support.recommenders import HISTORIES, PAIRS, meddling, on_pairs
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(180)
scorer = partial(recommenders.scorer, keras)
VALIDATED = {"validation_col": "held", "epochs": 4}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def stopping_early(model):
    slowing = keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=1)
    return [
        slowing,
        keras.callbacks.EarlyStopping(patience=2, min_delta=1, restore_best_weights=True),
    ]


def in_half_precision():
    """The first steps overflow, and are left out."""
    return scorer(keras.optimizers.LossScaleOptimizer(Adam(0.01), 2.0**21), dtype="mixed_float16")


def without_decay_of_the_table():
    optimizer = AdamW(0.01, 0.5)
    optimizer.exclude_from_weight_decay(var_names=["embeddings"])
    return scorer(optimizer)


def trained_before():
    model = scorer(Adam(0.01))
    model.fit(PAIRS["features"][:30], PAIRS["label"][:30], 10, shuffle=False, verbose=0)
    return model


def with_an_optimizer_for_the_tables():
    by_name = keras.optimizers.OptimizerMap(RMSprop(0.01), {".*embeddings": Adam(0.01)})
    return scorer(keras.optimizers.MultiOptimizer(by_name))


LAZY = {
    "an optimizer for the tables": on_pairs(with_an_optimizer_for_the_tables),
    "shared table": on_pairs(lambda: recommenders.shared_table(keras, AdamW(0.01, 0.5))),
    "meddling callback": on_pairs(lambda: scorer(Adam()), callbacks=lambda _: [meddling(keras)]),
    "early stopping": on_pairs(
        lambda: scorer(RMSprop(0.01, momentum=0.5)), params=VALIDATED, callbacks=stopping_early
    ),
    "own step": on_pairs(lambda: recommenders.own_step(keras, Adam(0.01))),
    "own step in a function": on_pairs(
        lambda: recommenders.own_step(keras, Adam(0.01), tf.function)
    ),
    "masked history": on_pairs(
        lambda: recommenders.pooled_history(keras, Adam(0.01, clipnorm=0.1)), rows=HISTORIES
    ),
    "own weight": on_pairs(
        lambda: recommenders.factorization(keras, SGD(0.3, 0.9, clipvalue=0.01))
    ),
    "mixed precision": on_pairs(in_half_precision, tolerance=2e-3),
    "excluded from decay": on_pairs(without_decay_of_the_table),
    "unbuilt towers": on_pairs(
        lambda: recommenders.built_by_its_step(keras, Adam(0.01, epsilon=1e-3))
    ),
    "trained before": on_pairs(trained_before),
}
DENSE = {
    "tied table": on_pairs(lambda: recommenders.tied(keras, Adam(0.01))),
    "regularizer": on_pairs(lambda: scorer(Adam(0.01), embeddings_regularizer="l2")),
    "constraint": on_pairs(lambda: scorer(Adam(0.01), embeddings_constraint="non_neg")),
    "LoRA": on_pairs(lambda: scorer(Adam(0.01), lora_rank=8)),
    "use_ema": on_pairs(lambda: scorer(Adam(0.01, use_ema=True))),
    "gradient_accumulation": on_pairs(lambda: scorer(Adam(0.01, gradient_accumulation_steps=2))),
    "Nadam": on_pairs(lambda: scorer(Nadam(0.01))),
    "jit_compile": on_pairs(lambda: scorer(SGD(0.1, 0.9), compile={"jit_compile": True})),
    "run_eagerly": on_pairs(lambda: scorer(Adam(0.01), compile={"run_eagerly": True})),
}
ALWAYS = {"shared table", "meddling callback", "early stopping", "own step", "tied table"}


def names(cases):
    return [name if name in ALWAYS else full(name) for name in cases]


def notes_of(outcome):
    return [line for line in outcome.printed if line.startswith("Each step updates all")]


@pytest.mark.parametrize("name", names(LAZY))
def test_a_lazy_table_ends_as_in_keras(ranks, name):
    case = LAZY[name]

    outcome = case.on(ranks, 2)

    assert_trained_as(outcome, *case.in_keras(), case.tolerance)
    assert not notes_of(outcome) and not outcome.undivided
    assert [line for line in outcome.printed if "only the used rows" in line]


@pytest.mark.parametrize("name", names(DENSE))
def test_a_table_that_needs_keras_update_gets_it_and_the_log_says_why(ranks, name):
    case = DENSE[name]

    outcome = case.on(ranks, 2)

    assert_trained_as(outcome, *case.in_keras())
    (note,) = notes_of(outcome)
    assert name in note.partition("because")[2]


WRAPPERS = {
    "function": tf.function,
    "condition": lambda f: lambda x: tf.cond(tf.size(x) > 0, lambda: f(x), lambda: f(x * 0)),
    "loop": lambda f: partial(tf.map_fn, f, fn_output_signature=tf.float32),
}


@pytest.mark.full
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_lookup_within_another_graph_ends_as_in_keras(ranks, name):
    case = on_pairs(lambda: recommenders.looking_up_within(keras, Adam(0.01), WRAPPERS[name]))

    outcome = case.on(ranks, 1)

    assert_trained_as(outcome, *case.in_keras())
    assert len(notes_of(outcome)) == (name == "loop")


@pytest.mark.full
def test_a_callback_on_one_of_three_workers_sees_the_true_table_and_all_keep_the_same_bits(ranks):
    class Peeking(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 4 and own_rank() == 0:
                print("sum", np.abs(self.model.get_weights()[0][:6]).sum())

    case = on_pairs(lambda: scorer(AdamW(0.01, 0.5)), callbacks=lambda _: [Peeking()])

    outcome = case.on(ranks, 3)  # one of which has no row in the last batch

    with redirect_stdout(io.StringIO()) as printed:
        assert_trained_as(outcome, *case.in_keras())
    ours, plain = (
        [float(line[4:]) for line in lines if line.startswith("sum ")]
        for lines in (outcome.printed, printed.getvalue().splitlines())
    )
    assert len(ours) == 2 and ours == pytest.approx(plain, rel=1e-5)


@pytest.mark.full
def test_a_fitted_model_scores_and_trains_on_as_in_keras(spark, worker_here):
    frame, plain = frame_of(spark, PAIRS), on_pairs(lambda: scorer(Adam(0.01)))
    first = plain.estimator(epochs=1).fit(frame)

    second = quiet(first, batch_size=12).fit(frame)

    assert_same_weights(second.keras_model.get_weights(), plain.in_keras()[0])
    scores = second.keras_model.predict(PAIRS["features"], verbose=0)[:, 0]
    np.testing.assert_allclose(column(second.transform(frame), "prediction"), scores, atol=1e-6)


def test_after_a_kill_the_same_workers_end_with_the_same_bits_and_others_with_the_same_model(
    ranks, tmp_path
):
    case = on_pairs(lambda: scorer(AdamW(0.01, 0.5)))
    kill = Fault(tmp_path / "killed", lambda: os.kill(os.getpid(), signal.SIGKILL), 1, 6)
    conf = {"spark.sparktf.checkpointSeconds": "0"}

    def fit(workers, run):
        return ranks.fit(case.estimator(callbacks=[kill]), PAIRS, workers, conf=conf, run=run)

    with pytest.raises(BrokenProcessPool):
        fit(2, tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    _, checkpoint = checkpoints.read_latest(Location.parse(str(tmp_path / "run")))
    resumed, alone, unbroken = fit(2, tmp_path / "run"), fit(1, tmp_path / "copy"), fit(2, None)

    assert checkpoint.arrays["backlog"]
    assert_same_weights(resumed.weights[0], unbroken.weights[0], 0)
    for outcome in (resumed, alone):
        assert_trained_as(outcome, *case.in_keras())
