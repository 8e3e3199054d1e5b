"""`orca_on_yarn.py CONF`: a plain Python program that starts its own YARN application."""

import json
import sys

import keras
import numpy as np

from sparktf.orca import Estimator, init_orca_context, stop_orca_context


def create(config):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.1), "mse")
    return model


def check_worker(logs):
    assert sys.prefix.endswith("/environment"), sys.prefix


init_orca_context("yarn-client", cores=1, memory="1g", num_nodes=2, conf=json.loads(sys.argv[1]))
x = np.random.default_rng(0).normal(size=(50, 2)).astype("float32")
y = x.sum(axis=1)
estimator, reference = Estimator.from_keras(model_creator=create), create({})
check = keras.callbacks.LambdaCallback(on_train_begin=check_worker)
estimator.fit((x, y), epochs=3, batch_size=50, callbacks=[check])
reference.fit(x, y, epochs=3, batch_size=50, verbose=0)

for name in ("saved_model", "model.h5", "model.keras"):
    estimator.save(f"hdfs:///user/alice/orca/{name}")
    loaded = Estimator.from_keras()
    loaded.load(f"hdfs:///user/alice/orca/{name}")
    np.testing.assert_allclose(loaded.get_model()(x), reference(x), atol=1e-4)
    assert int(loaded.get_model().optimizer.iterations.numpy()) == 3, name
stop_orca_context()
