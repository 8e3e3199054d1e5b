"""Fits and scores a tiny model, then perhaps one that takes too much memory. Prints the result."""

import logging
import time

import keras
import numpy as np
from pyspark.sql import SparkSession

from sparktf import SparkTFError
from tests.support.models import dense, frame_of, quiet, table

logging.basicConfig()
logging.getLogger("sparktf").setLevel(logging.INFO)
spark = SparkSession.builder.getOrCreate()
frame = frame_of(spark, table(), partitions=1)


def linger(logs, gibibytes=0):
    """For long enough that YARN takes notice."""
    reserved = np.empty(gibibytes << 30, "uint8")
    time.sleep(30 if reserved.size else 7)


try:
    slow = keras.callbacks.LambdaCallback(on_train_end=linger)
    model = quiet(dense(), callbacks=[slow], max_retries=0).fit(frame)
    print("Scored", len(model.transform(frame).collect()), "rows")
    greedy = keras.callbacks.LambdaCallback(on_train_end=lambda logs: linger(logs, 8))
    if spark.conf.get("spark.greedy", None):
        quiet(dense(), callbacks=[greedy], max_retries=0).fit(frame)
except SparkTFError as error:
    print(f"Raised: {error}")
spark.stop()
