"""What a model keeps besides its weights is as in Keras, also after a checkpoint."""

from functools import cache

import pytest

from tests.exactness.state_cases import CASES, RESUMED
from tests.support.references import assert_divided_as_stated, assert_trained_as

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
