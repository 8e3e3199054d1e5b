"""What a model keeps besides its weights is as in Keras, also after a checkpoint."""

from functools import cache

import pytest

from tests.exactness.state_cases import CASES, RESUMED, ROWS, VALIDATED, after_each_epoch
from tests.support.library import SGD, keras
from tests.support.models import dense
from tests.support.references import Case, assert_divided_as_stated, assert_trained_as

pytestmark = pytest.mark.timeout(180)


@cache
def reference(name):
    return CASES[name].in_keras()


@pytest.mark.parametrize("name", CASES)
def test_workers_train_the_model_of_one_process(ranks, tmp_path, name):
    case = CASES[name]
    outcome = case.on(ranks, 3, run=tmp_path)
    assert_trained_as(outcome, *reference(name), case.tolerance)
    assert_divided_as_stated(outcome, case, 3)
    if name in RESUMED:
        resumed = case.on(ranks, 2, run=tmp_path)
        assert resumed.reports[0]["epoch"] == 1
        assert_trained_as(resumed, *reference(name))


def test_no_checkpoint_is_written_that_would_lack_a_new_optimizer(ranks, tmp_path):
    def replace_optimizer(model):
        model.optimizer = SGD(0.01, momentum=0.5)

    callbacks = after_each_epoch(replace_optimizer)
    case = Case(lambda: dense(run_eagerly=True), ROWS, {"epochs": 3}, callbacks=callbacks)

    assert_trained_as(case.on(ranks, 1, run=tmp_path), *case.in_keras())
    assert not list(tmp_path.glob("checkpoint-*"))


def test_an_attribute_that_is_set_for_validation_is_refused_and_a_variable_works(ranks):
    class Scaled(keras.Layer):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def call(self, x):
            return x * self.factor

    class Halves(keras.callbacks.Callback):
        def on_test_begin(self, logs):
            layer = self.model.layers[0]
            if isinstance(layer.factor, float):
                layer.factor = 0.5
            else:
                layer.factor.assign(0.5)

    def case(factor):
        params, callbacks = {"validation_col": "held"}, lambda _: [Halves()]
        return Case(lambda: dense(Scaled(factor())), VALIDATED, params, callbacks=callbacks)

    assert "set an attribute that validation reads" in case(lambda: 1.0).on(ranks, 1).error
    steered = case(lambda: keras.Variable(1.0, trainable=False))
    assert_trained_as(steered.on(ranks, 1), *steered.in_keras())
