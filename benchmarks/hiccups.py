"""Fits on two workers while one call to the store in ten fails, and compares the weights.

Run it from the project's root, as `python -m benchmarks.hiccups [FITS]`.
"""

import sys
import tempfile
import time

import keras
import numpy as np

from benchmarks import workloads
from sparktf import KerasEstimator, SparkTFError
from tests.support.flaky_store import PLUGINS, FlakyStore


def main(count):
    sys.path.append(str(PLUGINS))
    paths = {"spark.executorEnv.PYTHONPATH": f"{PLUGINS.parents[2]}:{PLUGINS}"}
    spark = workloads.session(**paths, **{"spark.sparktf.checkpointSeconds": "0.3"})
    with tempfile.TemporaryDirectory() as rows, tempfile.TemporaryDirectory() as home:
        frame, store = workloads.cached_frame(spark, "mlp", 20_000, rows), FlakyStore(home)
        options = {"batch_size": 128, "epochs": 4, "validation_split": 0.1, "verbose": 0}
        model = workloads.model(keras, "mlp")
        estimator = KerasEstimator(model=model, num_workers=2, seed=0, store=store.uri, **options)
        expected, equal = estimator.fit(frame).keras_model.get_weights(), 0
        for seed in range(count):
            store.fail(0.1, seed)
            started = time.perf_counter()
            try:
                weights = estimator.fit(frame).keras_model.get_weights()
                equal += all(map(np.array_equal, weights, expected))
            except SparkTFError as error:
                print(error)
            seconds = time.perf_counter() - started
            print(
                f"{seed + 1} fits, {equal} bit for bit; the last took {seconds:.1f} s", flush=True
            )
    sys.exit(equal != count)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
