"""What older versions of Keras get wrong still works."""

import keras
import numpy as np
import pytest
from keras import layers

import sparktf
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


def test_a_scripts_fit_under_the_strategy_trains_as_on_one_machine(spark):
    """Keras before 3.8 would sum the workers' gradients, and 3.2 would not exchange them."""

    def train(x, y):
        import keras
        import tensorflow as tf

        def fitted(loss):
            dense = keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer="l2")
            model = keras.Sequential([keras.Input((4,)), dense])
            model.compile(keras.optimizers.SGD(0.01), loss)
            model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
            return model.get_weights()

        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        losses = ["mse", keras.losses.MeanSquaredError("sum")]
        with strategy.scope():
            together = list(map(fitted, losses))
        return together, list(map(fitted, losses))

    rows = table(16)
    together, alone = sparktf.run(train, num_workers=2, args=(rows["features"], rows["label"]))[0]
    for one, other in zip(together, alone, strict=True):
        assert_same_weights(one, other)
