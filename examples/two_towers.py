"""Trains a retrieval model with in-batch negatives on two workers, and prints held-out accuracy.

One tower sees the upper half of a handwritten digit, and the other the lower half. Every other row
of the batch serves as a wrong answer, whichever worker holds it.
"""

import os
import sys

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
from keras import layers, ops
from pyspark.sql import SparkSession
from sklearn.datasets import load_digits

import sparktf


class InBatchNegatives(keras.Layer):
    """Each query should score its own candidate above all others of the batch."""

    def call(self, queries, candidates):
        own = ops.sum(queries * candidates, axis=1)
        scores = ops.matmul(queries, ops.transpose(sparktf.all_gather(candidates)))
        self.add_loss(ops.mean(ops.logsumexp(scores, axis=1) - own))
        return queries, candidates

    def compute_output_shape(self, queries_shape, candidates_shape):
        return queries_shape, candidates_shape


def tower(name):
    half = keras.Input((32,), name=name)
    return half, layers.Dense(32)(layers.Dense(128, "relu")(half))


builder = SparkSession.builder.master("local[2]")
spark = builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
images = load_digits().data / 16
rows = list(zip(images[:, :32].tolist(), images[:, 32:].tolist(), strict=True))
halves = spark.createDataFrame(rows, "upper array<float>, lower array<float>")
train, test = halves.randomSplit([0.8, 0.2], seed=0)

keras.utils.set_random_seed(0)
(upper, query), (lower, candidate) = tower("upper"), tower("lower")
query, candidate = InBatchNegatives()(query, candidate)
network = keras.Model([upper, lower], {"query": query, "candidate": candidate})
network.compile(keras.optimizers.Adam(0.003))

estimator = sparktf.KerasEstimator(
    model=network,
    feature_cols=["upper", "lower"],
    label_cols=[],
    batch_size=128,
    epochs=40,
    num_workers=2,
)
scored = estimator.fit(train).transform(test)

vectors = np.array(scored.select("prediction_query", "prediction_candidate").collect())
scores = vectors[:, 0] @ vectors[:, 1].T
better = (scores > scores.diagonal()[:, None]).sum(axis=1)
print(f"A hit has the right lower half among the best 10 of {len(scores)}.")
print(f"Held-out accuracy: {np.mean(better < 10):.3f}")
