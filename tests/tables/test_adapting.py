"""Layers adapted on the cluster have the state that Keras gives them on the training rows."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import sparktf
from sparktf import KerasEstimator, KerasModel, SparkTFError
from sparktf.adapting import job
from tests.support.models import assert_same_weights, column, dense, frame_of, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")
CHANCE = np.random.default_rng(0)
WORDS = np.array(["a", "b", "line\nbreak", "", "é", "The cat!", "the DOG sat"], object)
ROWS = {
    "amount": CHANCE.normal(50, 9, 90),
    "city": CHANCE.choice(WORDS, 90),
    "id": CHANCE.integers(-3, 9, 90) * 2**33,
    "text": CHANCE.choice(WORDS, 90) + " " + CHANCE.choice(WORDS, 90),
    "label": CHANCE.normal(size=90),
    "held": np.arange(90) >= 70,
}
ROWS["amount"][70:] += 1000
ROWS["city"][70:] = "only held out"
FEATURES = ["amount", "city", "id", "text"]


def doubled(columns):
    return {**columns, "amount": 2 * tf.cast(columns["amount"], tf.float32)}


def network(config=None):
    keras.utils.set_random_seed(0)
    dtypes = {"amount": "float32", "city": "string", "id": "int64", "text": "string"}
    given = {name: keras.Input((), dtype=dtype, name=name) for name, dtype in dtypes.items()}
    one_hot = {"output_mode": "one_hot", "pad_to_max_tokens": True}
    tf_idf = layers.TextVectorization(9, output_mode="tf_idf", pad_to_max_tokens=True, name="words")
    parts = [
        layers.Normalization(name="scale")(layers.Reshape((1,))(given["amount"])),
        layers.Embedding(9, 2)(layers.StringLookup(name="cities")(given["city"])),
        layers.IntegerLookup(6, name="ids", **one_hot)(given["id"]),
        layers.Normalization(name="after_words")(tf_idf(given["text"])),
    ]
    model = keras.Model(given, layers.Dense(1)(layers.Concatenate()(parts)))
    model.compile(keras.optimizers.SGD(0.01), "mse")
    return model


def adapted_by_keras():
    model, rows = network(), {name: tf.constant(ROWS[name][:70]) for name in FEATURES}
    rows = doubled(rows)
    model.get_layer("scale").adapt(rows["amount"].numpy()[:, None])
    for name, feature in {"cities": "city", "ids": "id", "words": "text"}.items():
        model.get_layer(name).adapt(rows[feature])
    model.get_layer("after_words").adapt(np.asarray(model.get_layer("words")(rows["text"])))
    return model, rows


def test_a_fit_equals_adapt_and_fit_in_keras_and_leaves_the_users_model(
    spark, tmp_path, monkeypatch
):
    expected, rows = adapted_by_keras()
    expected.fit(rows, ROWS["label"][:70], shuffle=False, verbose=0)
    frame, own, passes, find = frame_of(spark, ROWS, 3), network(), [], job.find_states
    monkeypatch.setattr(job, "find_states", lambda *given: passes.append(1) or find(*given))
    options = {"feature_cols": FEATURES, "preprocess": doubled, "validation_col": "held"}
    quiet(own, adapt=True, run_id="r", store=tmp_path, **options).save(tmp_path / "estimator")
    estimator = KerasEstimator.load(tmp_path / "estimator")

    estimator.setParams(model=own).fit(frame).save(tmp_path / "model")

    model = KerasModel.load(tmp_path / "model")
    assert len(passes) == 2 and own.get_layer("cities").vocabulary_size() == 1
    assert not np.any(own.get_layer("scale").mean)
    assert_same_weights(model.keras_model.get_weights(), expected.get_weights())
    for name in ("cities", "ids", "words"):
        vocabulary = model.keras_model.get_layer(name).get_vocabulary()
        assert vocabulary == expected.get_layer(name).get_vocabulary()
    scores = column(model.transform(frame), "prediction")[:70]
    np.testing.assert_allclose(scores, expected(rows)[:, 0], atol=1e-5)

    resumed = KerasEstimator.load(tmp_path / "estimator").setParams(epochs=2).fit(frame)
    expected.fit(rows, ROWS["label"][:70], shuffle=False, verbose=0)
    assert_same_weights(resumed.keras_model.get_weights(), expected.get_weights())
    assert len(passes) == 2


def feature_space():
    kinds = ["float_discretized", "string_categorical", "integer_categorical"]
    features = dict(zip(FEATURES, kinds, strict=False)) | {"label": "float_normalized"}
    return keras.utils.FeatureSpace(
        features, num_discretization_bins=4, crosses=[("city", "id")], crossing_dim=4
    )


class WithSpace(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.space, self.head = feature_space(), layers.Dense(1)

    def call(self, columns):
        return self.head(self.space(columns))


def with_space(config):
    model = WithSpace()
    model.compile("sgd", "mse")
    return model


def test_a_feature_space_sizes_the_layers_after_it_and_sees_no_validation_row(spark):
    rows = {**ROWS, "id": np.arange(90)}
    options = {"feature_cols": {name: name for name in feature_space().features}, "adapt": True}
    estimator = quiet(with_space, **options)

    model = estimator.setParams(validation_split=0.2).fit(frame_of(spark, rows))

    assert model.keras_model.space.preprocessors["id"].vocabulary_size() == 1 + 72
    assert np.isfinite(column(model.transform(frame_of(spark, rows)), "prediction")).all()


class Encoder(keras.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.bins = layers.Discretization(num_bins=3, output_mode="one_hot")
        self.cities = layers.StringLookup(9, output_mode="one_hot", pad_to_max_tokens=True)

    def call(self, amount, city):
        return keras.ops.concatenate(
            [self.bins(amount), keras.ops.cast(self.cities(city), "float32")], 1
        )

    def compute_output_spec(self, amount, city):
        return keras.KerasTensor((None, 12))


def test_layers_made_in_init_keep_their_state_when_the_model_trains_on(spark):
    given = [keras.Input(()), keras.Input((), dtype="string")]
    network = keras.Model(given, layers.Dense(1)(Encoder()(*given)))
    network.compile("sgd", "mse")
    frame = frame_of(spark, ROWS)
    first = quiet(network, feature_cols=["amount", "city"], adapt=True).fit(frame)

    second = quiet(first, adapt=True).fit(frame.where("held"))

    before, after = (each.keras_model.layers[2] for each in (first, second))
    assert after.bins.bin_boundaries == before.bins.bin_boundaries
    assert after.cities.get_vocabulary() == before.cities.get_vocabulary()
    assert "line\nbreak" in after.cities.get_vocabulary()


def test_one_layer_is_adapted_to_columns(spark):
    frame, numbers = frame_of(spark, ROWS), np.stack([ROWS["amount"], ROWS["label"]], 1)
    scale = sparktf.adapt(layers.Normalization(), frame, ["amount", "label"])
    np.testing.assert_allclose(
        scale(numbers), (numbers - numbers.mean(0)) / numbers.std(0), atol=1e-5
    )

    found, expected = (layers.TextVectorization(ngrams=2, output_mode="tf_idf") for _ in range(2))
    sparktf.adapt(found, frame, "text"), expected.adapt(ROWS["text"])
    assert found.get_vocabulary() == expected.get_vocabulary()
    np.testing.assert_allclose(found(ROWS["text"]), expected(ROWS["text"]), rtol=1e-6)

    found, expected = feature_space(), feature_space()
    rows = {name: tf.constant(ROWS[name]) for name in found.features}
    sparktf.adapt(found, frame, sorted(rows))
    expected.adapt(tf.data.Dataset.from_tensor_slices(rows).batch(90))
    assert found.get_encoded_features().shape == expected.get_encoded_features().shape
    np.testing.assert_allclose(found(rows)[:, 4:], expected(rows)[:, 4:], atol=1e-5)
    bins = np.digitize(ROWS["amount"], found.preprocessors["amount"].bin_boundaries)
    assert np.abs(np.bincount(bins) - 22.5).max() < 2

    for layer, columns, message in [
        (layers.Dense(1), "amount", "not Dense"),
        (layers.StringLookup(), "amount", "holds numbers"),
        (layers.IntegerLookup(), "amount", "cannot represent"),
        (feature_space(), ["amount"], "names 1 columns"),
    ]:
        with pytest.raises(SparkTFError, match=message):
            sparktf.adapt(layer, frame, columns)


def test_a_layer_without_state_is_refused(spark):
    frame = frame_of(spark, table())
    with pytest.raises(SparkTFError, match=r"'scale' has not been adapted.*mean=0 and variance=1"):
        quiet(dense(layers.Normalization(name="scale"))).fit(frame)
    raw = quiet(dense(layers.Normalization(mean=0, variance=1))).fit(frame)
    as_in_efficientnet = quiet(dense(layers.Rescaling(1.0), layers.Normalization())).fit(frame)
    assert raw.history == as_in_efficientnet.history
    with pytest.raises(SparkTFError, match=r"has not been adapted. Set adapt=True"):
        quiet(network(), feature_cols=FEATURES).fit(frame_of(spark, ROWS))
    with pytest.raises(SparkTFError, match="has not been adapted"):
        KerasModel(model=network(), feature_cols=FEATURES)


def test_what_adapt_cannot_do_is_refused_before_a_worker_starts(spark, no_workers):
    outside, frame = layers.Normalization(), frame_of(spark, table() | {"id": np.arange(101)})

    def after_random_weights(config):
        model = keras.Sequential([keras.Input((4,)), layers.Dense(1), layers.Normalization()])
        model.compile("sgd", "mse")
        return model

    too_small = keras.Sequential([keras.Input((), dtype="int64"), layers.IntegerLookup()])
    too_small.add(layers.Embedding(50, 1))
    too_small.compile("sgd", "mse")
    for estimator, message in [
        (quiet(dense(), preprocess=lambda x: outside(x["features"])), "Move it there"),
        (quiet(dense(layers.Normalization(invert=True))), "it inverts"),
        (quiet(after_random_weights), "depends on random weights"),
        (quiet(too_small, feature_cols=["id"]), "gives 102 different indices.* max_tokens=50"),
    ]:
        with pytest.raises(SparkTFError, match=message):
            estimator.setParams(adapt=True).fit(frame)
