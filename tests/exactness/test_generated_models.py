"""Generated models on one to four real workers, against Keras in one process."""

import pytest

from tests.support.generated_models import generated
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(180)

SEEDS = [pytest.param(seed, marks=pytest.mark.full if seed >= 2 else ()) for seed in range(300)]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_model_trains_as_in_keras_on_all_its_workers(ranks, seed):
    workers = (2, 3, 2, 4, 2, 1)[seed % 6]
    outcome = generated(seed).on(ranks, workers)
    assert_trained_as(outcome, *generated(seed).in_keras())
    assert len(outcome.weights) == workers, outcome.undivided
