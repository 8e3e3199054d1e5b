"""The Keras that the tests' models are made of: tf_keras where TESTED_KERAS says so."""

import os
from importlib import import_module

import pytest

keras = import_module(os.environ.get("TESTED_KERAS", "keras"))
layers, losses, callbacks, SGD = keras.layers, keras.losses, keras.callbacks, keras.optimizers.SGD
IS_LEGACY, IS_TORCH = keras.__name__ == "tf_keras", keras.backend.backend() == "torch"
tf = import_module("tests.support.tf_on_torch" if IS_TORCH else "tensorflow")


def keras_3_only(what):
    return pytest.mark.skipif(IS_LEGACY, reason=f"tf_keras has no {what}")
