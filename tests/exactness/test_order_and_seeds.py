"""What a seed fixes is the same for every number of workers."""

import keras
import numpy as np
import pytest
from keras import layers

from sparktf.backends.tensorflow.copying import seeds
from tests.support.launches import fit_together
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.timeout(600)


def test_shuffled_rows_beyond_the_cache_give_one_model(sessions):
    spark = sessions.get()
    frame = frame_of(spark, table(1500))
    model = dense(layers.Dense(5, "tanh"), layers.Dropout(0.3), layers.BatchNormalization())
    options = {"shuffle": True, "batch_size": 64, "epochs": 2, "validation_split": 0.2}
    fits = {str(seed): (quiet(model, seed=seed, **options), frame) for seed in (1, 2)}
    spark.conf.set("spark.sparktf.cacheSize", "8k")
    try:
        outcomes = fit_together(spark, 3, fits, also_on_fewer=["1"])
    finally:
        spark.conf.unset("spark.sparktf.cacheSize")

    alone = outcomes["1", 1]
    for workers in (2, 3):
        assert_trained_as(outcomes["1", workers], alone.weights[0], alone.histories[0])
    assert np.abs(outcomes["2", 3].weights[0][0] - alone.weights[0][0]).max() > 1e-3


@pytest.mark.usefixtures("worker_here")
def test_seed_alone_fixes_dropout_in_a_program_that_never_seeded_keras(spark, monkeypatch):
    monkeypatch.setattr(seeds, "is_program_seeded", lambda: False)
    frame = frame_of(spark, table(48))

    def fitted(arbitrary, seed):
        keras.utils.set_random_seed(arbitrary)
        model = dense(layers.Dropout(0.5))
        return quiet(model, seed=seed).fit(frame).keras_model.get_weights()

    first = fitted(arbitrary=1, seed=7)
    assert_same_weights(fitted(arbitrary=2, seed=7), first, 0)
    assert np.abs(fitted(arbitrary=1, seed=8)[0] - first[0]).max() > 1e-3
