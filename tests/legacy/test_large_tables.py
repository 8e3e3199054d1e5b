"""tf_keras's tables are lazy too, although its optimizers merge a repeated id's gradients first."""

import pytest
import tf_keras
from tf_keras import optimizers

from tests.support import recommenders
from tests.support.models import quiet
from tests.support.recommenders import PAIRS
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(180)
MODELS = {
    "AdamW": lambda: recommenders.shared_table(tf_keras, optimizers.AdamW(0.01, 0.5, clipnorm=0.1)),
    "RMSprop": lambda: recommenders.factorization(tf_keras, optimizers.RMSprop(0.01, momentum=0.5)),
    "SGD": lambda: recommenders.own_step(tf_keras, optimizers.SGD(0.1, 0.9, nesterov=True)),
    "scaled": lambda: recommenders.scorer(
        tf_keras,
        tf_keras.mixed_precision.LossScaleOptimizer(
            optimizers.Adam(optimizers.schedules.CosineDecay(0.01, 12), amsgrad=True)
        ),
    ),
    "unbuilt": lambda: recommenders.built_by_its_step(
        tf_keras, optimizers.Adam(0.01, epsilon=1e-3)
    ),
    "legacy": lambda: recommenders.scorer(tf_keras, optimizers.legacy.Adam(0.01)),
}


@pytest.mark.parametrize(
    "name", ["AdamW", *(pytest.param(each, marks=pytest.mark.full) for each in list(MODELS)[1:])]
)
def test_a_large_table_ends_as_in_tf_keras(ranks, name):
    def model():
        tf_keras.utils.set_random_seed(1)
        return MODELS[name]()

    outcome = ranks.fit(quiet(model(), batch_size=12, epochs=2), PAIRS, 2)

    plain = model()
    history = plain.fit(PAIRS["features"], PAIRS["label"], 12, 2, verbose=0, shuffle=False).history
    assert_trained_as(outcome, plain.get_weights(), history)
    assert ("only the used rows" in " ".join(outcome.printed)) == (name != "legacy")
