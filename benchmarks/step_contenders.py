"""The programs that `steps.py` runs. Each prints the milliseconds of a step, as JSON."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import cloudpickle
import workloads
from clocks import epoch_clock, step_ms

EPOCHS = 3
STEPS = {"mlp": 1000, "lenet": 20, "large": 8, "embedding": 1000, "small_embedding": 1000}
ROWS = {"large": 60_000}  # as in a real fit, an epoch here is far shorter than a pass


def serve_sparktf(master, folder):
    """Fits for as long as requests come in, one on each line."""
    import keras

    import sparktf
    from sparktf import KerasEstimator

    for module in (workloads, sys.modules["clocks"]):
        cloudpickle.register_pickle_by_value(module)
    conf = {"spark.sparktf.store": f"file:{folder}/store", "spark.sparktf.warmSeconds": 3600}
    spark, frames = workloads.session(master, **conf), {}
    for request in map(json.loads, sys.stdin):
        workload, clock = request["workload"], Path(folder, "epochs")
        spark.conf.set("spark.sparktf.allowUnauthenticatedPort", request.get("unguarded", False))
        if workload == "script":
            print(sparktf.run(own_strategy, num_workers=2)[0], flush=True)
            continue
        if workload not in frames:
            files = tempfile.mkdtemp(dir=folder)
            rows = ROWS.get(workload, STEPS[workload] * workloads.BATCH[workload])
            frames[workload] = workloads.cached_frame(spark, workload, rows, files)
        clock.write_text("")
        steps = request.get("steps", STEPS[workload])
        KerasEstimator(
            model=workloads.model(keras, workload, optimizer=request.get("optimizer")),
            batch_size=workloads.BATCH[workload],
            epochs=EPOCHS,
            steps_per_epoch=steps,
            num_workers=2,
            callbacks=[epoch_clock(keras, clock)],
            max_retries=0,
            verbose=0,
        ).fit(frames[workload])
        print(step_ms(clock, steps), flush=True)


def own_strategy(steps=200):
    """A user's function that trains the MLP with Keras's `fit` under a strategy."""
    import keras
    import tensorflow as tf

    with tf.distribute.MultiWorkerMirroredStrategy().scope():
        network = workloads.model(keras, "mlp")
    batch = workloads.BATCH["mlp"]
    rows = tf.data.Dataset.from_tensor_slices(workloads.arrays("mlp", steps * batch))
    return time_fit(keras, network, steps, rows.batch(batch).cache(), shuffle=False)


def time_fit(keras, network, steps, *data, **options):
    with tempfile.NamedTemporaryFile() as clock:
        callbacks = [epoch_clock(keras, clock.name)]
        network.fit(*data, epochs=EPOCHS, verbose=0, callbacks=callbacks, **options)
        return step_ms(clock.name, steps)


def keras_alone(workload):
    import keras

    steps, batch = STEPS[workload], workloads.BATCH[workload]
    # On a CPU, XLA slows convolutions down.
    tuned = {"steps_per_execution": min(50, steps), "jit_compile": workload != "lenet"}
    network = workloads.model(keras, workload, **tuned)
    arrays = workloads.arrays(workload, steps * batch)
    print(time_fit(keras, network, steps, *arrays, batch_size=batch))


def keras_with_adam(workload, steps=5):
    """The faster of its steps with and without XLA."""
    import keras

    batch, found = workloads.BATCH[workload], []
    steps = steps if workload == "embedding" else 20 * steps
    arrays = workloads.arrays(workload, steps * batch)
    for xla in (True, False):
        tuned = {"steps_per_execution": steps, "jit_compile": xla}
        network = workloads.model(keras, workload, optimizer="Adam", **tuned)
        found.append(time_fit(keras, network, steps, *arrays, batch_size=batch))
    print(min(found))


def horovod(workload):
    """On batches that are cut beforehand. On a CPU its sums rule out `jit_compile`."""
    import horovod.tensorflow.keras as hvd
    import tensorflow as tf
    from tensorflow import keras

    hvd.init()
    steps, batch = min(200, STEPS[workload]), workloads.BATCH[workload] // 2
    # In one group a small model needs one negotiation. A large one overlaps better without.
    wrap = partial(hvd.DistributedOptimizer, groups=1 if workload == "mlp" else None)
    network = workloads.model(keras, workload, wrap=wrap, steps_per_execution=min(50, steps))
    arrays = workloads.arrays(workload, steps * batch)
    batches = tuple(each.reshape(steps, batch, *each.shape[1:]) for each in arrays)
    dataset = tf.data.Dataset.from_tensor_slices(batches).cache()
    milliseconds = time_fit(keras, network, steps, dataset)
    if hvd.rank() == 0:
        print(milliseconds)


if __name__ == "__main__":
    programs = {
        each.__name__: each for each in (serve_sparktf, keras_alone, keras_with_adam, horovod)
    }
    programs[sys.argv[1]](*sys.argv[2:])
