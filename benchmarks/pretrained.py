"""MiniLM on texts of uneven length: `pretrained.py scoring|start [ROUNDS]`, in .venv-keras-hub.

`scoring` also needs a Python with PySpark and sentence-transformers, named by $PEER_PYTHON.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import workloads
from clocks import spread, timed

NAME = "sentence-transformers/all-MiniLM-L6-v2"
LIMIT = 256  # tokens
WORDS = ["the", "film", "was", "long", "and", "its", "plot", "never", "made", "much", "sense"]
SCORED_ROWS = {"sparktf": 2000, "task.predict": 300, "sentence-transformers": 2000}


def texts(count):
    """Their median has an eighth of the limit, and one in a hundred reaches it."""
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(LIMIT / 8 - 2), 0.9, count), 1, LIMIT).astype(int)
    return [" ".join(random.choice(WORDS, length)) for length in lengths]


def load_task(kind, length=LIMIT, **options):
    import keras_hub

    task = getattr(keras_hub.models, kind).from_preset(f"hf://{NAME}", **options)
    task.preprocessor.sequence_length = length
    return task


def own_predict():
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    import keras_hub
    import tensorflow as tf

    task = keras_hub.models.TextEmbedder.from_preset(f"hf://{NAME}")
    task.preprocessor.sequence_length = LIMIT
    return lambda rows: task.predict(tf.constant(rows.tolist()), batch_size=4, verbose=0)


def encode():
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    model = SentenceTransformer(NAME, device="cpu")
    return lambda rows: model.encode(rows.tolist(), batch_size=16)


def scorer(name):
    """Scores its rows for each line that it reads, so that the contenders can take turns."""
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql.types import ArrayType, FloatType

    rows = [(each,) for each in texts(SCORED_ROWS[name])]
    frame = workloads.session().createDataFrame(rows, "text string").repartition(2).cache()
    if name == "sparktf":
        from sparktf import KerasModel

        score = KerasModel(model=load_task("TextEmbedder"), feature_cols=["text"]).transform
    else:
        make = own_predict if name == "task.predict" else encode
        udf = predict_batch_udf(make, return_type=ArrayType(FloatType()), batch_size=10_000)

        def score(frame):
            return frame.withColumn("prediction", udf("text"))

    frame.count()
    warming = frame.sample(0.03, seed=0)
    for scored in [score(warming), *[score(frame)] * 100]:
        sys.stdin.readline() or sys.exit()
        seconds, _ = timed(scored.write.format("noop").mode("overwrite").save)
        print(len(rows) / seconds, flush=True)


def scoring(rounds):
    processes, rates = {}, defaultdict(list)
    for name in SCORED_ROWS:
        python = os.environ["PEER_PYTHON"] if name == "sentence-transformers" else sys.executable
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command, variables = [python, __file__, "scorer", name], {"PYSPARK_PYTHON": python}
        processes[name] = subprocess.Popen(command, env=os.environ | variables, **pipes)
    for _ in range(int(rounds) + 1):
        for name, process in processes.items():
            print(file=process.stdin)
            rates[name].append(float(process.stdout.readline()))
    for name, process in processes.items():
        process.communicate()
        print(f"{name:<24}{spread(rates[name][1:])} rows/s")


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def starter(name):
    """The seconds until the first step has ended, in two fits of one process, and the memory."""
    import keras
    import keras_hub  # noqa: F401

    class Note(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if not batch:
                file.write_text(str(time.time()))

    rows, file = texts(32), Path(tempfile.mkdtemp(), "stepped")
    if name == "sparktf":
        from sparktf import KerasEstimator

        frame = workloads.session().createDataFrame([(x, 1) for x in rows], ["text", "label"])
        frame.cache().count()
    keras.ops.ones(1) + 1
    found = {"idle_mb": peak_mb()}
    for fit in ("first_fit", "later_fit"):
        task = load_task("TextClassifier", 32, num_classes=2)
        task.backbone.enable_lora(4)
        began = time.time()
        if name == "sparktf":
            options = {"feature_cols": ["text"], "num_workers": 2, "callbacks": [Note()]}
            KerasEstimator(model=task, batch_size=8, verbose=0, **options).fit(frame)
        else:
            task.fit(np.array(rows), np.ones(len(rows)), 8, callbacks=[Note()], verbose=0)
        found[fit] = float(file.read_text()) - began
        found.setdefault("peak_mb", peak_mb())
    print(json.dumps(found))


def start(rounds):
    from memory import measure

    found = defaultdict(list)
    for _ in range(int(rounds)):
        for name in ("keras", "sparktf"):
            for key, value in measure(__file__, "starter", name).items():
                found[name, key].append(value)
    for (name, key), values in found.items():
        print(f"{name:<10}{key:<12}{spread(values)}")


if __name__ == "__main__":
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    globals()[sys.argv[1]](*sys.argv[2:] or [3])
