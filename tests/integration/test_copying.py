"""The workers' copy trains as the user's own model does, whatever a .keras file leaves out."""

import keras
import pytest
import tensorflow as tf
from keras import layers
from keras.optimizers import SGD, AdamW

from sparktf import KerasEstimator, KerasModel, SparkTFError
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")

ROWS = table(24)


class Stacked(keras.Model):
    def __init__(self, frozen=False, **options):
        super().__init__(**options)
        self.base, self.head = layers.Dense(3), layers.Dense(1)
        self.base.build((None, 4))
        self.base.trainable = not frozen

    def call(self, x):
        return self.head(self.base(x))


class Late(keras.Model):
    def build(self, shape):
        self.head = layers.Dense(1, kernel_initializer="ones")

    def call(self, x):
        return self.head(x)


def train(model):
    model.fit(ROWS["features"], ROWS["label"], 8, shuffle=False, verbose=0)


def compiled(model, optimizer=None):
    model.compile(optimizer or SGD(0.1, momentum=0.9), "mse")
    return model


def lora():
    model = dense()
    model.layers[0].enable_lora(2)
    return compiled(model)


def flipped(frozen):
    model = Stacked(frozen)
    model(ROWS["features"])
    model.base.trainable = frozen
    return compiled(model)


def one_frozen_weight():
    model = dense()
    model.layers[0].kernel.trainable = False
    return compiled(model)


def with_own_code():
    class Constant(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1

        def get_config(self):
            return {}

    model = one_frozen_weight()
    optimizer = keras.optimizers.LossScaleOptimizer(SGD(Constant(), momentum=0.9))
    model.compile(optimizer, lambda true, predicted: keras.losses.huber(true, predicted))
    return model


def undecayed(model, **which):
    optimizer = AdamW(0.1, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(**which)
    return compiled(model, optimizer)


def begun(model):
    train(model)
    return model


def on_a_trained_base():
    base = begun(compiled(dense(units=1)))
    base.trainable = False
    return compiled(keras.Sequential([keras.Input((4,)), base, layers.Dense(1)]))


class Pretrained(Stacked):
    def __init__(self, **options):
        super().__init__(frozen=True, **options)


def thawed():
    model = Pretrained()
    model(ROWS["features"])
    model.base.trainable = True
    return compiled(model)


CASES = {
    "a trained and frozen base, begun": lambda: begun(on_a_trained_base()),
    "thawed from outside, begun": lambda: begun(thawed()),
    "LoRA": lora,
    "LoRA, begun": lambda: begun(lora()),
    "frozen from outside, begun": lambda: begun(flipped(False)),
    "thawed from outside": lambda: flipped(True),
    "one frozen weight": one_frozen_weight,
    "frozen, with own code, begun": lambda: begun(with_own_code()),
    "undecayed names, begun": lambda: begun(undecayed(dense(), var_names=["bias"])),
    "undecayed weights": lambda: undecayed(model := dense(), var_list=model.weights[:1]),
    "undecayed and unbuilt": lambda: undecayed(Late(), var_names=["kernel"]),
    "layers made in build": lambda: compiled(Late()),
    "layers made in build, begun": lambda: begun(compiled(Late())),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fit_equals_the_models_own(spark, name):
    model = CASES[name]()
    trained = quiet(model, batch_size=8).fit(frame_of(spark, ROWS)).keras_model
    train(model)
    # Keras merges LoRA's factors when it saves, so only the results can be compared.
    assert_same_weights(trained(ROWS["features"]), model(ROWS["features"]))


def test_a_layer_that_was_frozen_after_a_fit_stays_as_it_is(spark):
    model = begun(compiled(dense()))
    model.layers[0].trainable = False
    trained = quiet(model, batch_size=8).fit(frame_of(spark, ROWS)).keras_model
    model.make_train_function(force=True)
    train(model)
    assert_same_weights(trained.get_weights(), model.get_weights())


class Power(keras.Loss):
    def __init__(self, exponent=2.0, **options):
        super().__init__(**options)
        self.exponent = exponent

    def call(self, true, predicted):
        return keras.ops.abs(keras.ops.ravel(true) - predicted[:, 0]) ** self.exponent


def test_a_function_brings_a_loss_that_has_no_config(spark):
    model, frame = dense(loss=Power(4.0)), frame_of(spark, ROWS)
    trained = quiet(lambda config: dense(loss=Power(4.0)), batch_size=8).fit(frame)
    train(model)
    expected = model.evaluate(ROWS["features"], ROWS["label"], verbose=0)
    assert trained.evaluate(frame)["loss"] == pytest.approx(expected, 1e-4)


class TrainsOnly(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.inner = keras.Sequential([layers.Dense(2, kernel_initializer="ones"), Late()])

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self.inner(data[0])[:, 0] - data[1]) ** 2)
        weights = self.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return {"loss": loss}


def test_layers_that_only_train_step_builds_come_back(spark):
    def build(config):
        model = TrainsOnly()
        model.compile(SGD(0.01))
        return model

    trained, model = quiet(build, batch_size=8).fit(frame_of(spark, ROWS)).keras_model, build({})
    train(model)
    assert_same_weights(trained.inner(ROWS["features"]), model.inner(ROWS["features"]))


def freeze(model):
    model.layers[0].trainable = False


def freeze_and_trace_anew(model):
    freeze(model)
    model.make_train_function(force=True)


@pytest.mark.parametrize(
    ("hook", "change"),
    [
        ("on_train_begin", freeze),
        ("on_epoch_end", compiled),
        ("on_epoch_end", freeze_and_trace_anew),
    ],
)
def test_a_callback_that_changes_the_step_is_not_ignored(spark, hook, change):
    model = dense()
    callback = keras.callbacks.LambdaCallback(**{hook: lambda *arguments: change(model)})
    with pytest.raises(SparkTFError, match="once, before any callback runs"):
        quiet(model, epochs=2, callbacks=[callback]).fit(frame_of(spark, ROWS))


def test_preprocess_may_pad_to_the_length_that_the_model_takes(spark):
    def preprocess(columns):
        rows = tf.RaggedTensor.from_tensor(columns["features"])
        return rows.to_tensor(shape=tf.stack([rows.nrows(), rows.bounding_shape(1)]))

    model = dense()
    trained = quiet(model, preprocess=preprocess, batch_size=8).fit(frame_of(spark, ROWS))
    train(model)
    assert_same_weights(trained.keras_model.get_weights(), model.get_weights())


def test_a_saved_estimator_keeps_it_too(spark, tmp_path):
    model = begun(undecayed(lora(), var_names=["bias"]))
    quiet(model).save(tmp_path / "saved")
    loaded = KerasEstimator.load(tmp_path / "saved").getOrDefault("model")
    train(model)
    train(loaded)
    assert_same_weights(loaded.get_weights(), model.get_weights())


def test_weights_that_a_keras_file_would_drop_are_kept(spark):
    class Reading(Late):
        def call(self, x):
            return self.head(tf.strings.to_number(x))

    model = Reading()
    model(tf.constant([["1"]]))
    model.head.kernel.assign([[3.0]])
    wrapped = KerasModel(
        model=model, feature_cols=["text"], preprocess=lambda columns: columns["text"][:, None]
    )
    assert wrapped.transform(spark.sql("SELECT '2' text")).first().prediction == 6


def test_set_random_seed_fixes_a_fit_that_has_none(spark):
    def fit(seed):
        estimator = quiet(dense(), batch_size=4, shuffle=True, seed=None)
        keras.utils.set_random_seed(seed)
        return estimator.fit(frame_of(spark, ROWS)).history

    assert fit(1) == fit(1) != fit(2)
