"""Peak memory and time as rows, classes and weights grow: `memory.py [SUITE ...]`."""

import json
import resource
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import workloads


def rows(width, count):
    """A fit on rows of `width` floats."""
    import keras
    import numpy as np
    import pyarrow as pa

    from sparktf import KerasEstimator

    def generate(batches):
        random, most = np.random.default_rng(), 2**20 // width
        for batch in batches:
            for start in range(0, len(batch), most):
                x = random.random((min(most, len(batch) - start), width), "float32")
                offsets = np.arange(len(x) + 1, dtype="int32") * width
                columns = [pa.ListArray.from_arrays(offsets, x.ravel()), pa.array(x[:, 0].round())]
                yield pa.record_batch(columns, ["features", "label"])

    spark = workloads.session()
    frame = spark.range(0, count, 1, 2).mapInArrow(generate, "features array<float>, label float")
    network = workloads.model(keras, "mlp")
    if width != 64:
        network = keras.Sequential([keras.Input((width,)), keras.layers.Dense(1, "sigmoid")])
        network.compile("adam", "binary_crossentropy")
    started = time.perf_counter()
    KerasEstimator(model=network, batch_size=512 if width == 64 else 64, num_workers=2).fit(frame)
    return {"fit": time.perf_counter() - started}


def classes(count):
    """`transform` of 10,000 rows in one task."""
    import keras

    from sparktf import KerasModel

    frame = workloads.session().range(0, 10_000, 1, 1).selectExpr("array_repeat(id / 1e4, 16) x")
    network = keras.Sequential([keras.Input((16,)), keras.layers.Dense(count, "softmax")])
    model = KerasModel(model=network, feature_cols=["x"], task="classification")
    started = time.perf_counter()
    model.transform(frame).write.format("noop").mode("overwrite").save()
    return {"transform": time.perf_counter() - started}


def weights(megabytes):
    """A fit of an embedding with Adam, whose state is twice as large again. It has a checkpoint."""
    import keras

    from sparktf import KerasEstimator

    def peak():
        """The sampling in `measure` could miss a short one."""
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    def build():
        # A random initializer takes three times the table's memory, and would hide the fit's.
        table = keras.layers.Embedding(megabytes * 10**6 // 256, 64, "ones")
        ends = [keras.layers.Flatten(), keras.layers.Dense(1)]
        network = keras.Sequential([keras.Input((1,), dtype="int64"), table, *ends])
        network.compile("adam", "mse")
        return network

    frame = workloads.session().range(128).selectExpr("id features", "1.0 label")
    idle, started = peak(), time.perf_counter()
    KerasEstimator(model=build(), batch_size=64, epochs=2).fit(frame)
    return {"fit": time.perf_counter() - started, "idle_mb": idle, "driver_peak_mb": peak()}


SUITES = {
    rows: [(64, 10**6), (64, 10**7), (25_000, 50_000)],
    classes: [(100,), (20_000,)],
    weights: [(400,)],
}


def measure(*arguments):
    """A program's figures, and the peak resident memory of its largest Python process."""
    command = [sys.executable, *map(str, arguments)]
    peaks = {"driver_mb": 0, "worker_mb": 0}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(command, stdout=out, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.Error):
                for each in [process, *process.children(recursive=True)]:
                    if each.name().startswith("python"):
                        key = "driver_mb" if each is process else "worker_mb"
                        peaks[key] = max(peaks[key], each.memory_info().rss >> 20)
            time.sleep(0.25)
        out.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{arguments} failed:\n{errors.read()[-3000:]}")
        return json.loads(out.read().splitlines()[-1]) | peaks


if __name__ == "__main__":
    by_name = {suite.__name__: suite for suite in SUITES}
    if sys.argv[1:2] == ["--one"]:
        found = by_name[sys.argv[2]](*map(int, sys.argv[3:]))
        print(json.dumps({name: round(value, 2) for name, value in found.items()}))
    else:
        for name in sys.argv[1:] or by_name:
            for case in SUITES[by_name[name]]:
                found = measure(__file__, "--one", name, *case)
                print(name, *case, found, flush=True)
