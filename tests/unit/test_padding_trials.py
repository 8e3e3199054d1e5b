"""Padding is added or left out only for a model whose results do not depend on it."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from sparktf import KerasModel

POOLINGS = {
    "masked mean": (lambda h, mask: ops.sum(h * mask, 1) / ops.sum(mask, 1), True),
    "masked maximum": (lambda h, mask: ops.max(h + (mask - 1) * 1e9, 1), True),
    "mean of zeroed": (lambda h, mask: ops.mean(h * mask, 1), False),
    "maximum of zeroed": (lambda h, mask: ops.max(h * mask, 1), False),
    "maximum": (lambda h, mask: ops.max(h, 1), False),
}


@pytest.mark.parametrize("name", POOLINGS)
def test_special_tokens_without_an_embedding_hide_nothing(name):
    pool, ignores_padding = POOLINGS[name]
    vectors = np.random.default_rng(0).normal(size=(20, 3)) * (np.arange(20) > 1)[:, None]
    inputs = {each: keras.Input((None,), dtype="int32", name=each) for each in ("ids", "mask")}
    hidden = layers.Embedding(20, 3, weights=[vectors])(inputs["ids"])
    network = keras.Model(inputs, pool(hidden, ops.cast(inputs["mask"], "float32")[..., None]))

    signature = KerasModel(model=network, feature_cols=list(inputs))._network.signature

    assert signature.trims_padding == signature.features[0].ragged == ignores_padding
