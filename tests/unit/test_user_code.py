"""The user's objects survive the trip to a worker."""

import keras
import numpy as np
import pytest

from sparktf.backends.tensorflow.copying.archives import Archive
from sparktf.backends.tensorflow.copying.custom_objects import compile_again
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.copying.user_code import PackedCode
from sparktf.store.location import Location


@pytest.fixture
def sent(tmp_path):
    def send(model, callbacks=()):
        source, _ = ModelSource.with_model(model, {})
        packed_code = PackedCode(source, model, None, callbacks)
        return packed_code.send(Location.parse(str(tmp_path / "code")), None).open()

    return send


def scaled_by(factor):
    return lambda x: x * factor


def network(config=None):
    class Own(keras.layers.Layer):
        def build(self, shape):
            self.shift = self.add_weight(shape=(), initializer="ones")
            self.apply_shift = lambda x: x + self.shift

        def call(self, x):
            return self.apply_shift(x)

    parts = [keras.layers.Activation(scaled_by(2)), keras.layers.Lambda(scaled_by(5)), Own()]
    return keras.Sequential([keras.Input((1,)), *parts])


@pytest.mark.parametrize("model", [lambda: network, network], ids=["function", "model"])
def test_unregistered_classes_lambdas_and_closures(sent, model):
    copy = sent(model()).model
    assert float(copy(np.ones((1, 1)))[0, 0]) == 11


def test_a_loss_keeps_what_keras_leaves_out_of_its_config():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
    loss = keras.losses.CosineSimilarity(axis=0)
    model.compile(loss=loss)
    copy = Archive.of(model).load()
    compile_again(copy)
    rows = np.array([[1.0, 2.0], [3.0, 5.0]])
    assert float(copy.loss(rows, rows.T)) == float(loss(rows, rows.T))


def test_a_layer_may_have_the_name_that_a_lambda_is_given():
    namesakes = [keras.layers.Identity(name=f"lambda_{index}") for index in range(5)]
    model = keras.Sequential([keras.Input((1,)), network(), *namesakes])
    copy = Archive.of(model).load()
    assert float(copy(np.ones((1, 1)))[0, 0]) == 11


def test_a_callback_and_a_loss_still_share_their_variable(sent):
    weight = keras.Variable(1.0)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
    model.compile(loss=lambda true, predicted: weight * predicted)
    callback = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: weight.assign(3.0))
    code = sent(model, [callback])
    copy = code.model
    code.callbacks[0].on_train_begin({})
    assert (float(copy.loss(0, 1.0)), float(weight)) == (3, 1)
