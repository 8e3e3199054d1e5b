"""What an older Keras cannot save and reload still trains, from a function."""

import keras
import numpy as np
import pytest
from keras import layers

from tests.support.models import assert_same_weights, column, frame_of, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")


def build(config):
    keras.utils.set_random_seed(1)
    steps = layers.Lambda(lambda x: x[:, :, None], output_shape=(4, 1))
    parts = [keras.Input((4,)), steps, layers.Bidirectional(layers.LSTM(2)), layers.Dense(1)]
    model = keras.Sequential(parts)
    model.compile("sgd", "mse")
    return model


def test_a_bidirectional_model_trains_scores_and_is_evaluated(spark):
    rows, reference = table(16), build({})
    frame, x = frame_of(spark, rows), rows["features"]
    model = quiet(build).fit(frame)
    reference.fit(x, rows["label"], verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())
    np.testing.assert_allclose(
        column(model.transform(frame), "prediction"), reference(x)[:, 0], atol=1e-5
    )
    loss = reference.evaluate(x, rows["label"], verbose=0)
    assert model.evaluate(frame)["loss"] == pytest.approx(loss, rel=1e-5)
