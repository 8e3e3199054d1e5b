"""A user's module, which reaches the cluster through --py-files alone."""

import keras


@keras.saving.register_keras_serializable()
class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x
