"""Trains on scikit-learn's handwritten digits with two workers, and prints held-out accuracy."""

import os
import sys

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)

import keras
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.sql import SparkSession
from sklearn.datasets import load_digits

from sparktf import KerasEstimator

spark = SparkSession.builder.master("local[2]").getOrCreate()
images, labels = load_digits(return_X_y=True)
rows = list(zip((images / 16).tolist(), labels.tolist(), strict=True))
digits = spark.createDataFrame(rows, "features array<float>, label int")
train, test = digits.randomSplit([0.8, 0.2], seed=0)

keras.utils.set_random_seed(0)
network = keras.Sequential(
    [
        keras.Input((64,)),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
network.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

estimator = KerasEstimator(model=network, num_workers=2, epochs=40, validation_split=0.1, seed=0)
model = estimator.fit(train)

accuracy = MulticlassClassificationEvaluator(metricName="accuracy").evaluate(model.transform(test))
print(f"Held-out accuracy: {accuracy:.3f}")
