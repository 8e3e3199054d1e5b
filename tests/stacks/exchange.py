"""Saves models on one stack and opens them on another. Run it with the other stack's Python:

python -m tests.stacks.exchange THEIRS OWN
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers

from sparktf import KerasEstimator, KerasModel, SparkTFError
from tests.support.models import classifier, column, frame_of, quiet, table
from tests.support.sessions import Sessions

ROWS = table(12) | {"ids": np.arange(36).reshape(12, 3) % 5, "word": ["a", "b", "c"] * 4}
SCORES = {"dense": "probability", "mixed": "prediction"}


def mixed():
    ids, word = keras.Input((3,), dtype="int64"), keras.Input((1,), dtype="string")
    sequence = layers.LSTM(2)(layers.Embedding(5, 2)(ids))
    known = layers.Embedding(3, 2)(layers.StringLookup(vocabulary=["a", "b"])(word))
    joined = layers.Concatenate()([sequence, layers.Flatten()(known)])
    model = keras.Model([ids, word], layers.Dense(1)(layers.BatchNormalization()(joined)))
    model.compile("adam", "mse")
    return model


def describe(model, name, frame):
    """Its scores and weights. In place of either, the error that refused it."""
    found = {}
    try:
        found["scores"] = column(model.transform(frame), SCORES[name]).ravel().tolist()
    except Exception as error:
        found["scores"] = str(error)
    try:
        found["weights"] = np.concatenate(model.keras_model.get_weights(), axis=None).tolist()
    except SparkTFError as error:
        found["weights"] = str(error)
    return found


def save(spark, folder):
    frame = frame_of(spark, ROWS, 1)
    estimators = {
        "dense": quiet(classifier(), preprocess=lambda columns: columns["features"] * 2),
        "mixed": quiet(mixed(), feature_cols=["ids", "word"]),
    }
    described = {}
    for name, estimator in estimators.items():
        model = estimator.fit(frame)
        model.save(folder / name)
        described[name] = describe(model, name, frame)
    KerasEstimator(preprocess=lambda columns: 7).save(folder / "estimator")
    (folder / "expected.json").write_text(json.dumps(described))


def load(spark, folder):
    frame = frame_of(spark, ROWS, 1)
    return {name: describe(KerasModel.load(folder / name), name, frame) for name in SCORES}


if __name__ == "__main__":
    theirs, own = map(Path, sys.argv[1:])
    session = Sessions().get("local[1]")
    (theirs / "found.json").write_text(json.dumps(load(session, theirs)))
    save(session, own)
