"""Generated models whose objects were changed after they were made, on two real workers."""

from itertools import count, islice

import keras
import pytest

from tests.support import mutations
from tests.support.generated_models import TABLES, generated
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(180)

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


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mutated_model_trains_as_in_keras(ranks, seed):
    assert_trained_as(case(seed).on(ranks, 2), *case(seed).in_keras())
