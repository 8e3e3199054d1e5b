"""The models and rows that every contender gets. Also runs under the peers' Keras 2."""

import gzip
import os
from pathlib import Path

import numpy as np

FASHION_MNIST = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
BATCH = {"mlp": 512, "lenet": 320, "large": 256, "embedding": 512, "small_embedding": 512}
TABLE_ROWS = {"embedding": 1_000_000, "small_embedding": 20_000}
HELD_OUT = 10_000


def model(keras, workload, rate=1e-3, optimizer=None, wrap=lambda optimizer: optimizer, **options):
    """`optimizer` names the embeddings' one, and `options` go to `compile`."""
    layers = keras.layers
    keras.utils.set_random_seed(0)
    loss = "binary_crossentropy"
    if workload == "mlp":
        parts = [keras.Input((64,)), layers.Dense(256, "relu"), layers.Dense(128, "relu")]
        parts += [layers.Dense(1, "sigmoid")]
        optimizer = keras.optimizers.Adam(rate)
    elif workload == "large":
        parts = [keras.Input((64,)), *(layers.Dense(2048, "relu") for _ in range(7))]
        parts += [layers.Dense(1, "sigmoid")]
        optimizer = keras.optimizers.SGD(10 * rate, momentum=0.9)
    elif workload in TABLE_ROWS:
        parts = [
            keras.Input((2,), dtype="int64"),
            layers.Embedding(TABLE_ROWS[workload], 32),
            layers.Flatten(),
        ]
        parts += [layers.Dense(16, "relu"), layers.Dense(1, "sigmoid")]
        optimizer = getattr(keras.optimizers, optimizer)(0.01 if optimizer == "Adam" else 0.5)
    else:
        parts = [keras.Input((28, 28, 1))]
        for filters in (20, 50):
            parts += [layers.Conv2D(filters, 5, activation="tanh"), layers.MaxPooling2D()]
        parts += [layers.Flatten(), layers.Dense(500, "tanh"), layers.Dense(10, "softmax")]
        loss, optimizer = "sparse_categorical_crossentropy", keras.optimizers.RMSprop(rate)
    network = keras.Sequential(parts)
    network.compile(wrap(optimizer), loss, metrics=["accuracy"], **options)
    return network


def arrays(workload, rows, seed=0):
    random = np.random.default_rng(seed)
    if workload in ("mlp", "large"):
        x = random.standard_normal((rows, 64), "float32")
        return x, (x[:, 0] * x[:, 1] + x[:, 2] > 0).astype("float32")
    if workload in TABLE_ROWS:
        rare = random.integers(100, TABLE_ROWS[workload], rows)
        x = np.stack([random.integers(0, 100, rows), rare], 1)
        return x, (x[:, 0] % 2).astype("float32")
    part = "t10k" if seed else "train"

    def read(name, header):
        data = gzip.decompress(Path(FASHION_MNIST, f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    x = read("images-idx3", 16).reshape(-1, 28, 28, 1)[:rows] / np.float32(255)
    return x, read("labels-idx1", 8)[:rows].astype("float32")


def accuracy(network, workload):
    x, y = arrays(workload, HELD_OUT, seed=1)
    scores = network.predict(x, batch_size=500, verbose=0)
    return float(np.mean((scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0.5) == y))


def session(master="local[2]", **conf):
    from pyspark.sql import SparkSession

    conf = {"spark.driver.memory": "6g", "spark.ui.showConsoleProgress": "false", **conf}
    return SparkSession.builder.master(master).config(map=conf).getOrCreate()


def cached_frame(spark, workload, rows, folder, vectors=False):
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyspark.ml.functions import array_to_vector

    x, y = arrays(workload, rows)
    for index, part in enumerate(np.array_split(np.arange(len(x)), 2)):
        features = pa.FixedSizeListArray.from_arrays(x[part].ravel(), x[0].size)
        table = pa.table({"features": features, "label": y[part]})
        pq.write_table(table, f"{folder}/{index}.parquet", compression="none", use_dictionary=False)
    frame = spark.read.parquet(f"file:{folder}")
    frame = frame.withColumn("features", array_to_vector("features")) if vectors else frame
    frame.cache().count()
    return frame
