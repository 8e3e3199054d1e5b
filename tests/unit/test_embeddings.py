"""A step's work does not grow with an embedding's table, and its result is Keras's."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from sparktf.backends.tensorflow.patches import adagrad
from sparktf.backends.tensorflow.step.embeddings import touching_only_used_rows
from sparktf.backends.tensorflow.step.gradient_buffers import takes_several_buffers

TABLE = (300_001, 2)
REPEATING_IDS = np.array([[5, 7], [5, 300_000], [7, 7]]), np.ones((3, 1), "float32")


def embedded(optimizer):
    keras.utils.set_random_seed(0)
    parts = [keras.layers.Embedding(*TABLE), keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((2,), dtype="int64"), *parts])
    model.compile(optimizer, "mse")
    model.optimizer.build(model.trainable_weights)
    return model


def computed_tables(step):
    """The kinds of operation that give a tensor as large as the table. Reading copies nothing."""
    graph = tf.function(lambda: step(REPEATING_IDS)).get_concrete_function().graph
    large = [op for op in graph.get_operations() if any(x.shape == TABLE for x in op.outputs)]
    return {op.type for op in large} - {"ReadVariableOp"}


@pytest.mark.parametrize("kind", [keras.optimizers.SGD, keras.optimizers.Adagrad])
def test_no_operation_computes_a_whole_table_and_the_state_is_keras_own(kind):
    ours, plain = embedded(kind(0.3)), embedded(kind(0.3))
    step = touching_only_used_rows(ours.train_step, ours)

    for _ in range(3):
        tf.function(step)(REPEATING_IDS)
        plain.train_on_batch(*REPEATING_IDS)

    assert computed_tables(step) == set()
    for part in (lambda model: model.weights, lambda model: model.optimizer.variables):
        for found, expected in zip(part(ours), part(plain), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-7)


def test_keras_still_needs_the_patch():
    assert "Sqrt" in computed_tables(embedded("adagrad").train_step)


def test_a_keras_with_other_arithmetic_is_left_alone(monkeypatch):
    monkeypatch.setattr(adagrad, "_plain_update", lambda *arguments: None)

    assert not adagrad.equals_keras.__wrapped__()


def test_only_dense_gradients_are_worth_overlapping():
    wide = keras.Sequential([keras.Input((600,)), keras.layers.Dense(600)])

    assert takes_several_buffers(wide) and not takes_several_buffers(embedded("sgd"))
