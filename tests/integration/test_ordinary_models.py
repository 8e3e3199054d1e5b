"""Models that need more than a .keras file and a batch of any size."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from keras.optimizers import SGD

from sparktf import KerasModel, SparkTFError
from tests.support.models import assert_same_weights, column, frame_of, quiet

pytestmark = pytest.mark.usefixtures("worker_here")

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.normal(size=16).astype("float32")
PAIRS = {"query": RANDOM.integers(9, size=(16, 2)), "item": RANDOM.integers(9, size=(16, 2))}
WINDOWS = RANDOM.normal(size=(16, 3, 2)).astype("float32")
TOKENS = [list(range(1, 2 + row % 6)) for row in range(16)]


def compiled(model):
    model.compile(SGD(0.1), "mse")
    return model


def two_towers(config=None):
    keras.utils.set_random_seed(1)
    shared = layers.Embedding(9, 3)
    inputs = [keras.Input((2,), dtype="int64", name=name) for name in PAIRS]
    towers = [
        keras.Sequential([keras.Input((2,)), shared, layers.Flatten(), layers.Dense(2)])(each)
        for each in inputs
    ]
    return compiled(keras.Model(inputs, layers.Dot(1)(towers)))


@pytest.mark.parametrize("given", [two_towers(), two_towers], ids=["object", "function"])
def test_towers_that_share_an_embedding(spark, tmp_path, given):
    frame, x = frame_of(spark, PAIRS | {"label": LABELS}), list(PAIRS.values())
    model, reference = quiet(given, feature_cols=list(PAIRS), batch_size=4).fit(frame), two_towers()
    reference.fit(x, LABELS, 4, shuffle=False, verbose=0)
    model.save(tmp_path / "model")
    loaded = KerasModel.load(tmp_path / "model")

    assert_same_weights(loaded.keras_model.get_weights(), reference.get_weights())
    loss = reference.evaluate(x, LABELS, verbose=0)
    assert model.evaluate(frame)["loss"] == pytest.approx(loss, rel=1e-5)
    with pytest.raises(SparkTFError, match=r"sub-models share a layer\. Export a SavedModel"):
        model.export(tmp_path / "model.keras")
    model.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served"))
    assert_same_weights(served.serve(x), reference(x))


def stateful():
    keras.utils.set_random_seed(1)
    parts = [keras.Input(batch_shape=(8, 3, 2)), layers.LSTM(2, stateful=True), layers.Dense(1)]
    return compiled(keras.Sequential(parts))


def test_a_stateful_model_trains_as_in_keras_and_scores_each_row_afresh(spark):
    frame, reference = frame_of(spark, {"features": WINDOWS, "label": LABELS}), stateful()
    for params, rows, advice in [
        ({"batch_size": 8, "num_workers": 2}, frame, "Use num_workers=1"),
        ({"batch_size": 4}, frame, "Use batch_size=8"),
        ({"batch_size": 8}, frame.limit(12), "Give a multiple of 8 rows"),
    ]:
        with pytest.raises(SparkTFError, match=advice):
            quiet(stateful(), **params).fit(rows)

    model = quiet(stateful(), batch_size=8, epochs=2).fit(frame)
    reference.fit(WINDOWS, LABELS, 8, 2, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())

    expected = []
    for batch in (WINDOWS[:8], WINDOWS[8:]):
        reference.layers[0].reset_state()
        expected += list(reference(batch)[:, 0])
    scored = model.transform(frame.coalesce(1).limit(11))
    np.testing.assert_allclose(column(scored, "prediction"), expected[:11], atol=1e-5)


def stacked_lstms(hand_over_mask):
    keras.utils.set_random_seed(1)
    ids = keras.Input((None,), dtype="int64")
    first = layers.LSTM(2, return_sequences=True)(layers.Embedding(9, 3, mask_zero=True)(ids))
    second = layers.LSTM(2)(first, **{"mask": ops.not_equal(ids, 0)} if hand_over_mask else {})
    return compiled(keras.Model(ids, layers.Dense(1)(second)))


class Positions(layers.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.tokens, self.places = layers.Embedding(9, 4), layers.Embedding(12, 4)

    def build(self, shape):
        self.tokens.build(shape)
        self.places.build((None,))

    def call(self, ids):
        return self.tokens(ids) + self.places(ops.arange(ops.shape(ids)[1]))

    def compute_mask(self, ids, mask=None):
        return ops.not_equal(ids, 0)


def transformer():
    keras.utils.set_random_seed(1)
    ids = keras.Input((None,), dtype="int64")
    x = Positions()(ids)
    pooled = layers.GlobalAveragePooling1D()(layers.MultiHeadAttention(1, 4)(x, x))
    return compiled(keras.Model(ids, layers.Dense(1)(pooled)))


@pytest.mark.parametrize("build", [lambda: stacked_lstms(True), transformer])
def test_masked_models_take_rows_of_varying_length(spark, build):
    frame, reference = frame_of(spark, {"features": TOKENS, "label": LABELS}), build()
    model = quiet(build(), batch_size=4).fit(frame)
    padded = keras.utils.pad_sequences(TOKENS, padding="post")
    reference.fit(padded, LABELS, 4, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())


def test_the_layer_that_drops_the_mask_is_named(spark):
    frame = frame_of(spark, {"features": TOKENS, "label": LABELS})
    with pytest.raises(SparkTFError, match=r"drops the mask at lstm.*mask=not_equal") as caught:
        quiet(stacked_lstms(False)).fit(frame)
    assert "mask_zero" not in str(caught.value)


def pooled_text():
    words = layers.TextVectorization(vocabulary=["a", "b"])
    parts = [words, layers.Embedding(9, 2, mask_zero=True), layers.GlobalAveragePooling1D()]
    return compiled(keras.Sequential([keras.Input((1,), dtype="string"), *parts, layers.Dense(1)]))


def test_an_empty_text_is_blamed_for_its_nan(spark):
    frame = frame_of(spark, {"features": ["a b", "", "b"], "label": LABELS[:3]}, 1)
    with pytest.raises(SparkTFError, match=r"The rows are the cause.*Filter such rows") as caught:
        quiet(pooled_text()).fit(frame)
    assert "learning rate" not in str(caught.value)

    model = quiet(pooled_text()).fit(frame.where("features != ''"))
    with pytest.raises(Exception, match=r"predicts NaN for the row \{'features': ''\}"):
        model.transform(frame).collect()
    scored = model.setParams(missing="skip").transform(frame).collect()
    assert [row.prediction is None for row in scored] == [False, True, False]


def test_bytes_that_are_not_text_come_back_intact(spark):
    given = keras.Input((), dtype="string")
    same = layers.Lambda(tf.identity, output_shape=lambda shape: shape, dtype="string")(given)
    model = KerasModel(model=keras.Model(given, same))
    scored = model.transform(spark.sql("select X'FFFE00' features"))
    assert scored.selectExpr("cast(prediction as binary)").first()[0] == b"\xff\xfe\x00"
