"""What is trained is the user's own object, with its code and its random state."""

import functools
import importlib
import sys
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from sparktf import KerasEstimator, KerasModel, SparkTFError
from tests.support import custom_models, mutations
from tests.support.models import assert_same_weights, column, dense, frame_of, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")

ROWS = table(24)
X, Y = ROWS["features"], ROWS["label"]


def fit(spark, model, **params):
    return quiet(model, batch_size=8, **params).fit(frame_of(spark, ROWS))


def train(model, **options):
    model.fit(X, Y, 8, shuffle=False, verbose=0, **options)
    return model.get_weights()


def predictions(spark, model):
    return column(model.transform(frame_of(spark, ROWS)), "prediction")


def test_a_saved_estimator_keeps_what_no_config_has(spark, tmp_path):
    model = dense()
    callbacks = [x for change in mutations.MUTATIONS.values() for x in change(model) or ()]
    quiet(model, batch_size=8, epochs=2, callbacks=callbacks).save(tmp_path / "saved")
    fitted = KerasEstimator.load(tmp_path / "saved").fit(frame_of(spark, ROWS))
    assert_same_weights(
        fitted.keras_model.get_weights(), train(model, epochs=2, callbacks=callbacks)
    )


def test_a_saved_estimator_keeps_functions_that_tensorflow_has_wrapped(spark, tmp_path):
    @tf.custom_gradient
    def straight_through(x):
        return tf.round(x), lambda upstream: upstream

    class Rounds(keras.Layer):
        @tf.function
        def doubled(self, x):
            for _ in tf.range(1):  # AutoGraph needs the source for this
                x *= self.factor
            return x

        @functools.cached_property
        def factor(self):
            return 2.0

        def call(self, x):
            return straight_through(self.doubled(x))

    def build(config):
        keras.utils.set_random_seed(1)
        return dense(layers.Dense(3), Rounds())

    expected = train(build({}))
    for name, model in {"function": build, "object": build({})}.items():
        quiet(model, batch_size=8).save(tmp_path / name)
        fitted = KerasEstimator.load(tmp_path / name).fit(frame_of(spark, ROWS))
        assert_same_weights(fitted.keras_model.get_weights(), expected)


def test_a_saved_model_keeps_it_too_and_other_versions_say_what_they_lack(
    spark, tmp_path, monkeypatch
):
    model = dense(loss=mutations.Pinball(0.9))
    fit(spark, model).save(tmp_path / "saved")
    train(model)
    loss = KerasModel.load(tmp_path / "saved").evaluate(frame_of(spark, ROWS))["loss"]
    assert loss == pytest.approx(model.evaluate(X, Y, verbose=0), 1e-5)

    monkeypatch.setattr("sparktf.backends.tensorflow.copying.snapshot.VERSIONS", "others")
    elsewhere = KerasModel.load(tmp_path / "saved")
    assert_same_weights(predictions(spark, elsewhere), model(X)[:, 0])
    with pytest.raises(SparkTFError, match=r"\.keras file lacks .* Only Python 3"):
        elsewhere.evaluate(frame_of(spark, ROWS))


def test_a_loaded_model_evaluates_with_a_loss_that_is_only_in_a_scope(spark, tmp_path):
    def quartic(true, predicted):
        return keras.ops.mean((true - predicted) ** 4, axis=-1)

    fitted, frame = fit(spark, dense(loss=quartic)), frame_of(spark, ROWS)
    fitted.save(tmp_path / "saved")
    with keras.saving.custom_object_scope({"quartic": quartic}):
        assert KerasModel.load(tmp_path / "saved").evaluate(frame) == fitted.evaluate(frame)


def test_an_ordinary_model_is_saved_without_a_pickle(spark, tmp_path):
    middle = layers.Dense(3), layers.BatchNormalization(), layers.Dropout(0.1)
    fit(spark, dense(*middle, optimizer="adam", metrics=["mae"])).save(tmp_path / "saved")
    names = {each.name for each in (tmp_path / "saved").rglob("*")}
    assert "model.keras" in names
    assert not names & {"objects.zip", "code.pkl"}


def test_loss_scaling_that_was_declined_is_not_added(spark):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        trained = fit(spark, dense(auto_scale_loss=False)).keras_model
    finally:
        keras.config.set_dtype_policy("float32")
    assert type(trained.optimizer) is keras.optimizers.SGD


def test_a_model_with_its_own_compile_needs_no_function(spark):
    keras.utils.set_random_seed(1)
    model = custom_models.gan({})
    fitted = fit(spark, model, label_cols=[])
    model.fit(X, batch_size=8, shuffle=False, verbose=0)
    assert_same_weights(fitted.keras_model.get_weights(), model.get_weights())


def test_the_users_model_is_left_as_it_was(spark):
    model = dense(layers.Dropout(0.5), optimizer="adam", metrics=["mae"])
    before = [each.numpy() for each in model.variables]
    fit(spark, model)
    assert_same_weights([each.numpy() for each in model.variables], before, 0)
    assert not model.optimizer.built and len(model.optimizer.variables) == 2


class Logs(keras.Layer):
    """Holds what cannot be pickled."""

    def __init__(self, **options):
        super().__init__(**options)
        self.lock, self.lines, self.scale = threading.Lock(), (x for x in "ab"), 1.0

    def call(self, x):
        return self.scale * x


def test_an_attribute_that_cannot_be_pickled_is_made_anew_beside_the_others(spark):
    model = dense(layer := Logs())
    layer.scale = 3.0
    assert_same_weights(fit(spark, model).keras_model.get_weights(), train(model))


SCALING = """
import keras
FACTOR = 1.0

@keras.saving.register_keras_serializable("own_objects")
class Scaling(keras.Layer):
    def call(self, x):
        return x * FACTOR {}
"""


@pytest.fixture
def users_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "scaling.py").write_text(SCALING.format(""))
    yield importlib.import_module("scaling")
    del sys.modules["scaling"]


def test_a_model_keeps_its_code_when_its_class_is_defined_anew(spark, users_module, tmp_path):
    fitted = fit(spark, model := dense(users_module.Scaling()))
    fitted.save(tmp_path / "saved")
    train(model)
    expected, loss = model(X), model.evaluate(X, Y, verbose=0)
    users_module.FACTOR = 2.0
    (tmp_path / "scaling.py").write_text(SCALING.format("+ 5"))
    importlib.reload(users_module)

    assert_same_weights(fitted.keras_model(X), expected)
    assert fitted.evaluate(frame_of(spark, ROWS))["loss"] == pytest.approx(loss, 1e-5)
    with pytest.raises(SparkTFError, match=r"not the model that was saved.*scaling\.py, line 8"):
        KerasModel.load(tmp_path / "saved").keras_model(X)


def test_a_named_run_is_not_resumed_with_other_code(spark, users_module, tmp_path):
    fit(spark, dense(users_module.Scaling()), run_id="kept", store=tmp_path)
    users_module.FACTOR = 2.0
    with pytest.raises(SparkTFError, match=r"another model, which differs in .*scaling\.py"):
        fit(spark, dense(users_module.Scaling()), run_id="kept", store=tmp_path, epochs=2)


def test_dropout_goes_on_from_fit_to_fit_and_through_a_save(spark, tmp_path):
    model = dense(layers.Dense(8), layers.Dropout(0.5))
    fit(spark, fit(spark, model)).save(tmp_path / "saved")
    fitted = fit(spark, KerasModel.load(tmp_path / "saved"))
    assert_same_weights(fitted.keras_model.get_weights(), train(model, epochs=3))


def test_augmentation_goes_on_from_fit_to_fit_and_through_a_save(spark, tmp_path):
    noise = layers.GaussianNoise(1.0)

    def preprocess(columns, training):
        return noise(columns["features"], training=training)

    fits = [fit(spark, dense(optimizer=keras.optimizers.SGD(0.0)), preprocess=preprocess)]
    fits.append(fit(spark, fits[-1]))
    fits[-1].save(tmp_path / "saved")
    fits.append(fit(spark, KerasModel.load(tmp_path / "saved")))
    fits.append(fit(spark, fits[-1]))
    assert len({each.history["loss"][-1] for each in fits}) == 4


class Announces(keras.Sequential):
    def fit(self, *arguments, **options):
        print("training")
        return super().fit(*arguments, **options)


class Centres(keras.Sequential):
    def fit(self, x, y, **options):
        return super().fit(x - np.mean(x), y, **options)


class Prunes(keras.Sequential):
    def fit(self, *arguments, **options):
        history = super().fit(*arguments, **options)
        self.set_weights([tf.round(each) for each in self.get_weights()])
        return history


def of_kind(kind):
    model = kind([keras.Input((4,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def test_a_fit_that_only_hands_its_rows_on_is_followed(spark):
    model = of_kind(Announces)
    assert_same_weights(fit(spark, model).keras_model.get_weights(), train(model))


@pytest.mark.parametrize("kind", [Centres, Prunes])
def test_a_fit_that_does_more_is_refused(spark, kind):
    with pytest.raises(SparkTFError, match=rf"{kind.__name__} overrides fit\(\)"):
        fit(spark, of_kind(kind))


def test_an_attribute_that_a_callback_sets_too_late_is_not_ignored(spark):
    model = dense(layer := Logs())
    callback = keras.callbacks.LambdaCallback(on_train_begin=lambda _: setattr(layer, "scale", 2.0))
    with pytest.raises(SparkTFError, match="set an attribute that its step reads"):
        fit(spark, model, callbacks=[callback])
