"""Generated models on one to four real workers, against Keras in one process."""

from functools import cache

import pytest

from tests.support.generated_models import generated
from tests.support.references import assert_trained_as, fit_cases

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

_AT_ONCE = 25
MANY = range(200)
FEW = (203, 204, 205, 208)  # a table, a sequence, an image and a tagger


@cache
def outcomes(sessions, seeds, workers, tls):
    spark = sessions.get(f"local[{max(workers, 3)}]")
    return fit_cases(spark, workers, {str(seed): generated(seed) for seed in seeds}, tls=tls)


@pytest.mark.parametrize("seed", [*FEW, *MANY])
def test_a_generated_model_trains_as_in_keras(sessions, seed):
    group, place = divmod(seed, _AT_ONCE)
    seeds, workers = range(seed - place, seed - place + _AT_ONCE), 4 - group % 4
    tls = group >= 4
    outcome = outcomes(sessions, FEW if seed in FEW else seeds, workers, tls)[str(seed), workers]
    assert outcome.error or workers == 1 or outcome.transport == ("TLS" if tls else "strategy")
    assert_trained_as(outcome, *generated(seed).in_keras())
