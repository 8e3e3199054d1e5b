"""`window` on PyTorch, beside Keras on windows that were cut by hand."""

import numpy as np
import pytest

from sparktf import KerasModel
from tests.support.library import SGD, keras, layers
from tests.support.series import (
    BOTH,
    TABLE,
    WINDOW,
    Cut,
    assert_fitted_as,
    by_hand,
    estimator,
    fit_in_keras,
    forecaster,
    forecasts_of,
    last_of_each_series,
    long_frame,
)

pytestmark = pytest.mark.timeout(180)


@pytest.fixture
def frame(sessions):
    return long_frame(sessions.get(conf={}))


def test_two_workers_adapt_train_and_forecast(frame, tmp_path):
    def batch(cut):
        return cut.x(*BOTH), cut.y("sales"), cut.y("weight").mean(axis=1)

    network = forecaster(first=[layers.Normalization()])
    options = {"adapt": True, "validation_split": 0.25, "weight_col": "weight", "num_workers": 2}
    training, validation = Cut.of(TABLE, 5, 3, every=1).split(last_of_each_series(TABLE, 0.25))

    estimator(network, WINDOW | {"every": 1}, **options).fit(frame).save(str(tmp_path / "saved"))
    model = KerasModel.load(str(tmp_path / "saved"))

    network.layers[0].adapt(training.x(*BOTH))
    assert_fitted_as(model, *fit_in_keras(network, batch, training, validation))
    assert forecasts_of(model.transform(frame)) == by_hand(network, every=1)


def test_preprocess_gets_windows(frame):
    def stacked(columns):
        return np.stack([columns[name] for name in BOTH], -1).astype("f")

    network = forecaster()
    model = KerasModel(model=network, preprocess=stacked, feature_cols=BOTH, window=WINDOW)
    assert forecasts_of(model.transform(frame)) == by_hand(network)


@pytest.mark.full
def test_the_next_item(frame):
    def batch(cut):
        return cut.x("item"), cut.y("item")[:, 0]

    parts = [layers.Embedding(6, 3, mask_zero=True), layers.GRU(4), layers.Dense(6, "softmax")]
    network = keras.Sequential([keras.Input((None,), dtype="int64"), *parts])
    network.compile(SGD(0.1), "sparse_categorical_crossentropy")
    options = {"feature_cols": ["item"], "label_cols": ["item"], "num_workers": 2}

    model = estimator(network, WINDOW | {"horizon": 1}, **options).fit(frame)

    assert_fitted_as(model, *fit_in_keras(network, batch, Cut.of(TABLE, 5)))
    cut = Cut.of(TABLE, 5, 0)
    best = network.predict(cut.x("item"), verbose=0).argmax(axis=1)
    expected = dict.fromkeys(TABLE.index) | dict(zip(cut.past[:, -1], best, strict=True))
    assert forecasts_of(model.transform(frame)) == expected
