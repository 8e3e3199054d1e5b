"""Kills a worker at a seeded random moment in each of many fits, and compares the weights."""

import logging
import os
import random
import sys
import tempfile
import threading
import time

import keras
import numpy as np
import psutil
import workloads

from sparktf import KerasEstimator


def own_workers():
    """A fork has the command line of the warm process, and a session of its own."""
    found, modules = [], {"sparktf.cluster.worker", "sparktf.cluster.warm.server"}
    for process in psutil.Process().children(recursive=True):
        try:
            if modules & set(process.cmdline()) and os.getsid(process.pid) == process.pid:
                found.append(process)
        except (psutil.Error, ProcessLookupError):
            continue
    return found


def main(count):
    spark = workloads.session(**{"spark.sparktf.checkpointSeconds": "0.3"})
    layers = keras.layers
    middle = [layers.Dense(32), layers.BatchNormalization(), layers.ReLU(), layers.Dropout(0.2)]
    network = keras.Sequential([keras.Input((64,)), *middle, layers.Dense(1, "sigmoid")])
    network.compile("adam", "binary_crossentropy")
    warnings, phases = [], {}
    logging.getLogger("sparktf").setLevel(logging.INFO)

    def note(record):
        phases.update(getattr(record, "phases", {}))
        warnings.extend([record] if "Relaunching" in record.getMessage() else [])

    logging.getLogger("sparktf").addFilter(note)
    with tempfile.TemporaryDirectory() as folder:
        frame = workloads.cached_frame(spark, "mlp", 20_000, folder)
        begun = f"{folder}/_begun"
        mark = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: open(begun, "w").close())
        options = {"batch_size": 128, "epochs": 8, "validation_split": 0.1, "verbose": 0}
        estimator = KerasEstimator(
            model=network, num_workers=2, seed=0, callbacks=[mark], **options
        )
        expected, length = estimator.fit(frame).keras_model.get_weights(), phases["steps"]
        equal = 0
        for seed in range(count):
            chance = random.Random(seed)

            def kill(delay=chance.uniform(0, 0.9 * length), victim=chance.randrange(2)):  # noqa: B008
                while not os.path.exists(begun):
                    time.sleep(0.01)
                time.sleep(delay)
                for worker in own_workers()[victim : victim + 1]:
                    worker.kill()

            os.remove(begun)
            killer = threading.Thread(target=kill)
            killer.start()
            weights = estimator.fit(frame).keras_model.get_weights()
            killer.join()
            equal += all(map(np.array_equal, weights, expected))
            print(f"{seed + 1} fits, {len(warnings)} relaunches, {equal} bit for bit", flush=True)
    sys.exit(equal != count)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
