"""One measurement in a process of its own: `contenders.py NAME WORKLOAD ROWS EPOCHS`.

The last line of the output is the result as JSON. Times are in seconds.
"""

import json
import sys
import tempfile

import workloads
from clocks import timed


def sparktf(workload, rows, epochs, folder):
    import keras

    from sparktf import KerasEstimator

    frame = workloads.cached_frame(workloads.session(), workload, rows, folder)
    estimator = KerasEstimator(
        model=workloads.model(keras, workload),
        batch_size=workloads.BATCH[workload],
        epochs=epochs,
        num_workers=2,
    )
    seconds, model = timed(lambda: estimator.fit(frame))
    return {
        "fit": seconds,
        **model.timings,
        "accuracy": workloads.accuracy(model.keras_model, workload),
    }


def horovod(workload, rows, epochs, folder):
    from horovod.spark.common.store import Store
    from horovod.spark.keras import KerasEstimator
    from tensorflow import keras

    frame = workloads.cached_frame(workloads.session(), workload, rows, folder)
    # Its batch is per worker, and it multiplies the learning rate by their number.
    network = workloads.model(keras, workload, rate=1e-3 / 2)
    estimator = KerasEstimator(
        num_proc=2,
        store=Store.create(f"{folder}/_store"),
        model=network,
        optimizer=network.optimizer,
        loss=network.loss,
        feature_cols=["features"],
        label_cols=["label"],
        batch_size=workloads.BATCH[workload] // 2,
        epochs=epochs,
        inmemory_cache_all=True,
        verbose=0,
    )
    seconds, model = timed(lambda: estimator.fit(frame))
    return {"fit": seconds, "accuracy": workloads.accuracy(model.getModel(), workload)}


def from_horovod(workload, rows, epochs, folder):
    """The program above, with the changes that docs/migrating.md lists."""
    import tf_keras as keras

    from sparktf import KerasEstimator

    frame = workloads.cached_frame(workloads.session(), workload, rows, folder)
    network = workloads.model(keras, workload, rate=1e-3)
    estimator = KerasEstimator(
        num_workers=2,
        store=f"{folder}/_store",
        model=network,
        feature_cols=["features"],
        label_cols=["label"],
        batch_size=workloads.BATCH[workload],
        epochs=epochs,
        verbose=0,
    )
    seconds, model = timed(lambda: estimator.fit(frame))
    return {"fit": seconds, "accuracy": workloads.accuracy(model.keras_model, workload)}


def own_script(workload, rows, epochs, folder, workers):
    """A user's program with its own strategy, as small as `examples/script`."""
    import keras
    import tensorflow as tf

    from sparktf import gen_tensorflow_dataset

    strategy = (
        tf.distribute.MultiWorkerMirroredStrategy() if workers else tf.distribute.get_strategy()
    )
    keras.utils.set_random_seed(0)
    with strategy.scope():
        hidden = [keras.layers.Dense(units, "relu") for units in (10, 8)]
        network = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(1, "sigmoid")])
        network.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    batches = gen_tensorflow_dataset(workloads.arrays(workload, rows)).batch(32)
    seconds, _ = timed(lambda: network.fit(batches, epochs=epochs, shuffle=False, verbose=0))
    return {"fit": seconds}


def script(*arguments, **conf):
    import sparktf

    workloads.session(**conf)
    return sparktf.run(own_script, num_workers=2, args=(*arguments, 2))[0]


def script_grpc(*arguments):
    """As between machines, but for the network itself."""
    return script(*arguments, **{"spark.sparktf.sharedMemory": "false"})


def script_alone(*arguments):
    return own_script(*arguments, workers=0)


def main(name, workload, rows, epochs):
    import reading
    import scoring

    known = [sparktf, horovod, from_horovod, script, script_grpc, script_alone]
    contenders = {each.__name__: each for each in known} | scoring.CONTENDERS | reading.CONTENDERS
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(contenders[name](workload, int(rows), int(epochs), folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
