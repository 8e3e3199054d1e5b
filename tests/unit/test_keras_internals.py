"""Fails when Keras or TensorFlow changes a private name that sparktf relies on."""

import inspect

import keras
import numpy as np
import pytest

from sparktf.backends.tensorflow.internals import owners_of
from sparktf.backends.tensorflow.patches import saving
from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.engine.callback_setup import portable
from sparktf.model import keras_internals as internals


def test_losses_reduce_through_the_replaced_function():
    def record(values, sample_weight=None, mask=None, reduction=None, dtype=None):
        return reduction

    with patches.loss_reduction(record):
        assert keras.losses.Huber(reduction="sum")(np.ones((2, 1)), np.ones((2, 1))) == "sum"
    found = inspect.signature(patches.plain_loss_reduction).parameters
    assert list(found) == list(inspect.signature(record).parameters)


def test_batch_normalization_uses_the_replaced_moments():
    moments = keras.ops.array([3.0]), keras.ops.array([4.0])
    with patches.batch_moments(lambda layer, inputs, mask: moments):
        found = keras.layers.BatchNormalization(epsilon=0.0)(np.ones((1, 1)), training=True)
    assert float(found[0, 0]) == pytest.approx(-1)


def test_seed_states_and_output_trackers_are_found():
    x = keras.Input((1,))
    model = keras.Model(x, [keras.layers.Dropout(0.5, name=name)(x) for name in "ab"])
    model.compile(loss="mse")
    model.test_step((np.ones((2, 1)), [np.ones((2, 1))] * 2))
    assert sum(map(internals.is_seed_state, model.variables)) == 2
    assert internals.is_seed_state(internals.seed_states(keras.Sequential())[0])
    assert [each.name for each in internals.output_loss_trackers(model)] == ["a_loss", "b_loss"]
    assert len(internals.all_layers(model)) == 4


def test_callbacks_have_the_attributes():
    callback = keras.callbacks.TensorBoard()
    assert not internals.tensorboard_profiles(callback)
    callback = keras.callbacks.Callback()
    callback.set_model(keras.Sequential())
    portable_copy = portable([callback])[0]
    assert portable_copy.model is None


def test_exclusions_and_compilations_are_seen():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    optimizer = keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay([model.weights[1]], ["gamma"])
    assert internals.decay_exclusions(optimizer, model.weights) == ([1], ["gamma"])
    model.compile(optimizer)
    first = internals.last_compilation(model)
    model.compile(optimizer)
    assert internals.last_compilation(model) is not first


def test_a_table_is_found_by_its_handle():
    table = keras.layers.StringLookup(vocabulary=["a"]).lookup_table
    assert owners_of([table.resource_handle]) == [table]


def test_a_patch_is_undone_whether_the_name_was_inherited_or_not():
    optimizer = keras.optimizers.SGD()
    for owner in (optimizer, keras.optimizers.SGD, keras.optimizers.LossScaleOptimizer):
        before = dict(vars(owner))
        with pytest.raises(KeyError), patches.optimizer_apply(owner, lambda: "replaced"):
            assert owner.apply() == "replaced"
            raise KeyError
        assert dict(vars(owner)) == before


def test_the_layer_that_drops_a_mask_is_found():
    parts = [keras.layers.Embedding(3, 2, mask_zero=True), keras.layers.Dense(2)]
    parts.append(keras.layers.Conv1D(2, 1))
    keras.Sequential([keras.Input((None,)), *parts])
    assert list(map(internals.drops_mask, parts)) == [False, False, True]


def test_loading_makes_its_model_through_the_replaced_function(tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.ReLU()]).save(tmp_path / "model.keras")
    other = keras.Sequential([keras.Input((1,)), keras.layers.ReLU()])
    with saving.model_from_config(lambda *arguments, **named: other), saving.weights_through_disk():
        assert keras.saving.load_model(tmp_path / "model.keras") is other
