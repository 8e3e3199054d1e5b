"""Keeps the cost of a step from growing with the size of an embedding's table."""

from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches import adagrad
from sparktf.backends.tensorflow.step.compilation import Step
from sparktf.model.keras_internals import all_layers


def touching_only_used_rows(step: Step, model: keras.Model) -> Step:
    embeddings = [each for each in all_layers(model) if isinstance(each, keras.layers.Embedding)]
    is_patched = bool(embeddings) and adagrad.equals_keras()

    def run(data: Any) -> Any:
        # Keras reads the whole table to look rows up in it. After a sparse update TensorFlow copies
        # a variable at each read, unless it is told not to.
        for layer in embeddings:
            for table in layer.trainable_weights:
                tf.raw_ops.DisableCopyOnRead(resource=table.value.handle)
        with adagrad.updating_used_rows() if is_patched else nullcontext():
            return step(data)

    return run
