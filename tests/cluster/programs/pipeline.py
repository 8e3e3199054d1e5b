"""`pipeline.py PATH PREFIX`: fits a Pipeline on two workers, saves it to PATH, loads and scores it.

The workers' interpreters must lie in a directory whose name ends with PREFIX.
"""

import sys

import keras
import numpy as np
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession
from shipped_layers import Doubled

from sparktf import KerasEstimator

path, prefix = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
x = np.random.default_rng(0).normal(size=(101, 2))
y = (x[:, 0] > x[:, 1]).astype(float)
frame = spark.createDataFrame(np.column_stack([x, y]).tolist(), ["a", "b", "label"])
network = keras.Sequential([keras.Input((2,)), Doubled(), keras.layers.Dense(1, "sigmoid")])
network.compile("sgd", "binary_crossentropy")


def check_worker(logs):
    assert sys.prefix.endswith(prefix), sys.prefix
    assert "sparktf.cluster.warm.server" in sys.orig_argv, "the worker started cold"


check = keras.callbacks.LambdaCallback(on_train_begin=check_worker)
estimator = KerasEstimator(model=network, num_workers=2, epochs=2, shuffle=False, callbacks=[check])
assembler = VectorAssembler(inputCols=["a", "b"], outputCol="features")
Pipeline(stages=[assembler, estimator]).fit(frame).save(path)
scored = PipelineModel.load(path).transform(frame).collect()

network.fit(x, y, epochs=2, shuffle=False, verbose=0)
np.testing.assert_allclose([row.probability[1] for row in scored], network(x)[:, 0], atol=1e-5)
spark.stop()
