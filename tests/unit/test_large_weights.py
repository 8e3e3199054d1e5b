import keras
import numpy as np
import pytest
from keras import layers

from sparktf.backends.tensorflow.copying import keras_files


class Unsaved(layers.Layer):
    def build(self, shape):
        self.table = self.add_weight(shape=(7, 3), initializer="ones", trainable=False)

    def call(self, x):
        return x

    def save_own_variables(self, store):
        pass

    def load_own_variables(self, store):
        pass


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "mixed_float16"])
def test_weights_that_are_loaded_in_slices_are_the_same(monkeypatch, tmp_path, dtype):
    monkeypatch.setattr("sparktf.backends.tensorflow.filling.VALUES_IN_A_SLICE", 10)
    parts = [layers.Embedding(11, 3, dtype=dtype), Unsaved(), layers.Dense(20, dtype=dtype)]
    model = keras.Sequential([keras.Input((1,)), *parts])

    objects = keras_files.save(model, tmp_path / "model.keras")
    loaded = keras_files.load(tmp_path / "model.keras", objects)

    for one, other in zip(loaded.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)
    assert loaded.layers[0].get_config() == model.layers[0].get_config()
    assert not any("assign" in vars(each) for each in loaded.weights)
