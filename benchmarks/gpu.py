"""One PyTorch worker beside Keras's `fit` on arrays: `python -m benchmarks.gpu [STEPS]`.

It uses the GPU if there is one, and starts no Spark.
"""

import os
import sys
import time
from contextlib import closing
from statistics import median

# With the second, the workers can be forked from a process that has imported Keras.
os.environ.update(KERAS_BACKEND="torch", PYTORCH_NVML_BASED_CUDA_CHECK="1")

import keras
import numpy as np

from sparktf import KerasEstimator
from tests.support.ranks import Ranks

BATCH = 1024


class Rate(keras.callbacks.Callback):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def on_epoch_begin(self, epoch, logs=None):
        self.began = time.monotonic()

    def on_epoch_end(self, epoch, logs=None):
        logs["rate"] = self.rows / (time.monotonic() - self.began)


def network():
    hidden = [keras.layers.Dense(1024, "relu") for _ in range(3)]
    model = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def main(steps=200):
    x = np.random.default_rng(0).random((BATCH * int(steps), 64), "float32")
    options = {"batch_size": BATCH, "epochs": 4, "callbacks": [Rate(len(x))], "verbose": 0}
    estimator = KerasEstimator(model=network(), **options)
    with closing(Ranks()) as ranks:
        outcome = ranks.fit(estimator, {"features": x, "label": x[:, 0]}, 1)
    if outcome.error:
        sys.exit(outcome.error)
    histories = {
        "sparktf": outcome.histories[0],
        "Keras": network().fit(x, x[:, 0], **options).history,
    }
    for name, history in histories.items():
        print(f"{name}: {median(history['rate'][1:]):,.0f} rows/s on {keras.ops.zeros(0).device}")


if __name__ == "__main__":
    main(*sys.argv[1:])
