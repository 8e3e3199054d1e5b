"""On PyTorch, real workers give the weights and the history of Keras in one process."""

import re

import keras
import numpy as np
import pytest
import torch

from sparktf.store.location import Location
from sparktf.training import checkpoints
from tests.pytorch import cases
from tests.pytorch.cases import MODULES, REVIEWS, SHARED
from tests.pytorch.habits import HABITS
from tests.support.models import assert_same_weights, classifier, dense, quiet, table
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(180)
CASES = SHARED | MODULES
# Keras's AUC, its masked RNNs and padded labels gather arrays that have a few numbers for a row.
SMALL_GATHERS = {"index_select", "scatter_reduce", "unbind", "index", "index_put"}
# These draw from the rows' values, or loop over the rows.
GATHERS = {"keras.random": {"multinomial"}, "augmentation": {"select"}}


@pytest.mark.parametrize("name", CASES)
def test_three_workers_train_the_model_of_one_process(ranks, name):
    case = CASES[name]
    outcome = case.on(ranks, 3, machines="aab")
    assert_trained_as(outcome, *case.in_keras(), case.tolerance)
    if not (case.coupled or case.undivided):
        gathering = set(re.findall(r"\w+", outcome.coupled.partition(":")[2]))
        assert gathering - SMALL_GATHERS == GATHERS.get(name, set())


@pytest.mark.parametrize("name", HABITS)
def test_so_do_they_with_code_that_bypasses_operations(ranks, name):
    assert_trained_as(HABITS[name].on(ranks, 2), *HABITS[name].in_keras())


@pytest.mark.parametrize("name", MODULES)
def test_a_run_goes_on_from_its_checkpoint_on_another_number_of_workers(ranks, tmp_path, name):
    case = MODULES[name]
    case.on(ranks, 2, run=tmp_path)
    assert checkpoints.read_latest(Location.parse(str(tmp_path)))[1].state["epoch"] == 1
    assert_trained_as(case.on(ranks, 1, run=tmp_path), *case.in_keras())


def fitted_on(model, batches):
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 3

        def __getitem__(self, at):
            return batches(slice(12 * at, 12 * at + 12))

    keras.utils.set_random_seed(0)
    history = model.fit(Batches(), epochs=2, shuffle=False, verbose=0)
    return model.get_weights(), history.history


def seeded(make):
    keras.utils.set_random_seed(1)
    return make()


def on_two(ranks, model, rows, **params):
    return ranks.fit(quiet(model, batch_size=12, epochs=2, **params), rows, 2)


def test_a_hugging_face_classifier_with_a_tokenizer_that_pads(ranks):
    text, label = REVIEWS.values()
    options = {"feature_cols": ["text"], "preprocess": cases.tokenize}
    outcome = on_two(ranks, seeded(cases.text_classifier), REVIEWS, **options)
    expected = fitted_on(
        seeded(cases.text_classifier), lambda at: (cases.tokenize({"text": text[at]}), label[at])
    )
    assert_trained_as(outcome, *expected)


def parsed(columns):
    return np.array([list(map(float, each.split())) for each in columns["text"]], "float32")


def centred(columns):
    return parsed(columns) - parsed(columns).mean(0)


NUMBERS = table(26)
NUMBERS["text"] = np.array([" ".join(map(str, each)) for each in NUMBERS["features"]], object)


@pytest.mark.parametrize("preprocess", [parsed, centred])
def test_preprocess_gives_what_it_would_for_the_whole_batch(ranks, preprocess):
    outcome = on_two(ranks, dense(), NUMBERS, feature_cols=["text"], preprocess=preprocess)
    text, label = NUMBERS["text"], NUMBERS["label"]
    assert_trained_as(
        outcome, *fitted_on(dense(), lambda at: (preprocess({"text": text[at]}), label[at]))
    )


def test_augmentation_is_the_same_on_any_number_of_workers(ranks):
    def augment(columns, training):
        x = parsed(columns)
        return x + np.random.normal(size=x.shape) * torch.rand(x.shape).numpy() if training else x

    estimator = quiet(dense(), feature_cols=["text"], preprocess=augment, batch_size=12)
    one, three = (ranks.fit(estimator, NUMBERS, workers) for workers in (1, 3))
    plain = ranks.fit(estimator.setParams(preprocess=parsed), NUMBERS, 1)
    assert_trained_as(three, one.weights[0], one.histories[0])
    assert np.abs(one.weights[0][0] - plain.weights[0][0]).max() > 1e-3


def test_exact_false_draws_other_numbers_and_keeps_one_model(ranks):
    case = MODULES["attention dropout"]
    outcome = ranks.fit(case.estimator(exact=False), case.rows, 2)
    assert_same_weights(outcome.weights[1], outcome.weights[0], 0)
    assert np.abs(outcome.weights[0][0] - case.in_keras()[0][0]).max() > 1e-4


def own_generator():
    random = np.random.default_rng(0)
    return lambda x, training: parsed(x) + training * random.normal()


class OwnFit(keras.Sequential):
    def fit(self, x, y, **options):
        return super().fit(x, 2 * y, **options)


def with_own_fit():
    model = OwnFit(dense().layers)
    model.compile("sgd", "mse")
    return model


class NeverTold(cases.Holder):
    def call(self, x):
        return self.module(x)


def never_told(module):
    return cases.holding(lambda: torch.nn.Sequential(module, torch.nn.Linear(4, 1)), NeverTold)


def stateful():
    model = keras.Sequential([keras.Input((4, 1), 12), keras.layers.SimpleRNN(1, stateful=True)])
    model.compile("sgd", "mse")
    return model


def unmasked():
    pooled = [keras.layers.Embedding(40, 3), keras.layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((None,), dtype="int64"), *pooled, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


TEXT = {"feature_cols": ["text"]}


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (lambda: torch.nn.Linear(4, 1), {}, "Call the torch module from within a keras.Model"),
        (with_own_fit, {}, "overrides fit()"),
        (never_told(torch.nn.Dropout(0.5)), {}, "a parameter `training=None`"),
        (never_told(torch.nn.BatchNorm1d(4)), {}, "a parameter `training=None`"),
        (cases.holding(lambda: torch.jit.script(torch.nn.Linear(4, 1))), {}, "torch.jit.script"),
        (stateful, {}, "is stateful"),
        (lambda: dense(keras.layers.Normalization()), {}, "has not been adapted"),
        (cases.text_classifier, TEXT, "Tokenize or decode them in `preprocess`"),
        (classifier, TEXT | {"preprocess": lambda x: x["text"].numpy()}, "dict of NumPy arrays"),
        (classifier, TEXT | {"preprocess": lambda x: x["text"]}, "must return arrays of numbers"),
        (classifier, TEXT | {"preprocess": own_generator()}, "a generator of its own"),
        (classifier, TEXT | {"preprocess": lambda x: parsed(x) * np.random.rand()}, "it scores"),
    ],
)
def test_refusals_come_before_any_worker(ranks, model, params, message):
    outcome = ranks.fit(quiet(model(), **params), NUMBERS, 1)
    assert message in outcome.error
    assert "SparkTFError" in outcome.error and "_planned" in outcome.error


def test_a_model_that_feels_the_padding_of_preprocess_is_refused(ranks):
    estimator = quiet(unmasked(), preprocess=lambda x: cases.tokenize(x)["input_ids"], **TEXT)
    assert "would depend on its neighbours" in ranks.fit(estimator, REVIEWS, 1).error
