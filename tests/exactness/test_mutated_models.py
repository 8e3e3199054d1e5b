"""Generated models whose objects were changed after they were made, on two real workers."""

from functools import cache
from itertools import count, islice

import keras
import pytest

from tests.support import mutations
from tests.support.generated_models import TABLES, generated
from tests.support.references import assert_trained_as, fit_cases

pytestmark = pytest.mark.timeout(900)

_AT_ONCE = len(mutations.MUTATIONS)
SEEDS = [
    pytest.param(seed, marks=pytest.mark.full if seed >= _AT_ONCE else ())
    for seed in range(6 * _AT_ONCE)
]


@pytest.fixture(autouse=True)
def changed_process(monkeypatch):
    """The workers would have the defaults of both."""
    monkeypatch.setattr(mutations, "STRENGTH", 0.7)
    before = keras.config.epsilon()
    keras.config.set_epsilon(0.05)
    yield
    keras.config.set_epsilon(before)


def case(seed):
    """The first seeds get models of tables, which are quick to trace."""
    tables = (each for each in map(generated, count()) if each.rows is TABLES["table"])
    plain = next(islice(tables, seed, None)) if seed < _AT_ONCE else generated(seed)
    return mutations.mutated(plain, mutations.some_names(seed))


@cache
def outcomes(sessions, first):
    cases = {str(seed): case(seed) for seed in range(first, first + _AT_ONCE)}
    return fit_cases(sessions.get("local[3]"), 2, cases)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mutated_model_trains_as_in_keras(sessions, seed):
    outcome = outcomes(sessions, seed - seed % _AT_ONCE)[str(seed), 2]
    assert_trained_as(outcome, *case(seed).in_keras())
