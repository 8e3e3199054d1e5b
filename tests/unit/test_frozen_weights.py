"""What is frozen is stored once, in a run and in a saved model."""

import shutil

import keras
import numpy as np
import pytest
from keras import layers

from sparktf import KerasModel, SparkTFError
from sparktf.model.saved import files
from sparktf.store.location import Location
from sparktf.training import checkpoints
from sparktf.training.frozen import FrozenWeights
from tests.support.models import assert_same_weights, quiet, table

ROWS = table(24)


def adapted(seed=1, is_frozen=True):
    """4 MB of weights, nearly all in one kernel with LoRA."""
    keras.utils.set_random_seed(seed)
    wide = [layers.Dense(1000, "tanh"), layers.BatchNormalization(), layers.Dense(1000, "tanh")]
    model = keras.Sequential([keras.Input((4,)), *wide, layers.Dense(1)])
    if is_frozen:
        wide[0].trainable = False
        wide[2].enable_lora(2)
    model.compile(keras.optimizers.Adam(1e-3), "mse")
    return model


def size_of(variables):
    return sum(each.numpy().nbytes for each in variables)


def test_a_run_holds_frozen_weights_once_and_gives_them_to_another_model(ranks, tmp_path):
    def fit(model):
        estimator = quiet(model, batch_size=12, epochs=3)
        outcome = ranks.fit(estimator, ROWS, 2, run=tmp_path)
        assert not outcome.error, outcome.error
        return outcome.weights[1]

    unbroken = fit(adapted())
    latest = checkpoints.files_in(Location.parse(str(tmp_path)))[-1]
    assert (tmp_path / latest.name).stat().st_size < 0.05 * size_of(adapted().weights)
    assert files.size(tmp_path) < 1.2 * size_of(adapted().weights)
    assert checkpoints.read(latest).state["epoch"] < 3
    assert_same_weights(fit(adapted(seed=2)), unbroken, 0)


def test_a_frozen_weight_that_changes_goes_into_the_checkpoints(tmp_path):
    model, directory = adapted(), Location.parse(str(tmp_path))
    frozen, bias = FrozenWeights(model.weights), model.layers[0].bias
    before = frozen.unchanged()
    bias.assign_add(1.0 + bias)
    assert not frozen.store(directory, before)
    after = frozen.unchanged()
    assert frozen.store(directory, after)
    assert any(each is bias for each in frozen.besides(after))

    other = adapted(seed=2)
    FrozenWeights(other.weights).restore(directory, after)
    np.testing.assert_array_equal(other.layers[0].kernel, model.layers[0].kernel)
    (tmp_path / "frozen.zip").unlink()
    FrozenWeights(other.weights).restore(directory, after)
    with pytest.raises(SparkTFError, match="frozen weights are not the run's"):
        FrozenWeights(adapted(seed=3).weights).restore(directory, after)


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_saved_model_has_each_array_once_and_trains_on(tmp_path, is_frozen):
    model = adapted(is_frozen=is_frozen)
    model.train_on_batch(ROWS["features"], ROWS["label"])
    trained = KerasModel(model=model)._network
    loaded = type(trained)()
    shutil.copytree(trained.to_save(), loaded.directory)

    whole = 1.2 * size_of(model.weights) + size_of(model.optimizer.variables)
    assert files.size(loaded.directory) < whole
    assert not (loaded.archives / files.OBJECTS).exists()
    assert loaded.to_save() == loaded.directory
    copy = loaded.keras_model
    assert [x.trainable for x in copy.weights] == [x.trainable for x in model.weights]
    for each in (model, copy):
        each.train_on_batch(ROWS["features"], ROWS["label"])
    assert_same_weights(copy.get_weights(), model.get_weights(), 0)

    KerasModel._of(loaded, {}).export(tmp_path / "merged.keras")
    merged = keras.saving.load_model(tmp_path / "merged.keras")
    expected = trained.keras_model(ROWS["features"])
    np.testing.assert_allclose(merged(ROWS["features"]), expected, atol=1e-5)
