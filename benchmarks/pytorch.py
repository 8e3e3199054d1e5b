"""PyTorch on two workers: `pytorch.py training|scoring [ROUNDS]`, in .venv-torch."""

import os
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial

os.environ.update(KERAS_BACKEND="torch", OMP_NUM_THREADS="1", PYSPARK_PYTHON=sys.executable)

import keras
import numpy as np
import pyarrow.parquet as pq
import torch
import workloads
from clocks import spread, timed
from pretrained import LIMIT, NAME, texts
from pyspark.ml.functions import predict_batch_udf
from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.sql.types import ArrayType, FloatType
from torch import nn

from sparktf import KerasEstimator, KerasModel

BATCH, STEPS = 64, 20  # in each of two epochs, of which the second is timed


class Residual(nn.Sequential):
    def forward(self, x):
        return (x + super().forward(x)).relu()


def convolution(given, made, stride=1):
    return [nn.Conv2d(given, made, 3, stride, 1, bias=False), nn.BatchNorm2d(made)]


def resnet():
    parts = [nn.Unflatten(1, (3, 32, 32))]
    for given, width, stride in [(3, 16, 1), (16, 32, 2), (32, 64, 2)]:
        block = Residual(*convolution(width, width), nn.ReLU(), *convolution(width, width))
        parts += [*convolution(given, width, stride), nn.ReLU(), block]
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2))


def transformer():
    blocks = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(1000, 128), *blocks, nn.Flatten(), nn.Linear(32 * 128, 2))


MODELS = {
    "transformer": (transformer, "transform(sequence(1, 32), i -> bigint(rand(0) * 1000))"),
    "resnet": (resnet, "transform(sequence(1, 3072), i -> float(randn(0)))"),
}


class Holder(keras.Model):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def call(self, x, training=None):
        return self.module(x)


class EpochClock(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.began = time.monotonic()

    def on_epoch_end(self, epoch, logs=None):
        logs["seconds"] = time.monotonic() - self.began


def with_sparktf(make, frame):
    network = Holder(make())
    network.compile("adam", keras.losses.SparseCategoricalCrossentropy(True))
    options = {"batch_size": BATCH, "epochs": 2, "num_workers": 2, "verbose": 0}
    fitted = KerasEstimator(model=network, callbacks=[EpochClock()], **options).fit(frame)
    return fitted.history["seconds"][-1]


def ddp_loop(module, folder):
    torch.distributed.init_process_group("gloo")
    rank, rows = torch.distributed.get_rank(), pq.read_table(folder)
    x = rows["features"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    x, y = torch.tensor(x[rank::2]), torch.tensor(rows["label"].to_numpy()[rank::2])
    model = nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(2):
        began = time.monotonic()
        for batch in torch.randperm(len(x)).split(BATCH // 2):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
    seconds = time.monotonic() - began
    del model  # if it outlived the process group, its destructor could deadlock
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    return seconds, module.state_dict()


def with_distributor(make, frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.write.parquet(folder, "overwrite")
        return TorchDistributor(2, local_mode=True, use_gpu=False).run(ddp_loop, make(), folder)[0]


def training(rounds):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    spark, found = workloads.session(), defaultdict(list)
    for name, (make, features) in MODELS.items():
        frame = spark.range(BATCH * STEPS).selectExpr(f"{features} features", "id % 2 label")
        frame.cache().count()
        for contender in [with_sparktf, with_distributor] * int(rounds):
            whole, epoch = timed(partial(contender, make, frame))
            print(f"{name} {contender.__name__}: {whole:.1f} s", file=sys.stderr)
            found[name, "step, ms", contender.__name__].append(1000 * epoch / STEPS)
            found[name, "whole job, s", contender.__name__].append(whole)
    for key, values in sorted(found.items()):
        print(*key, spread(values), sep="\t")


def encoder():
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(NAME)
    options = {"padding": True, "truncation": True, "max_length": LIMIT}
    return AutoModel.from_pretrained(NAME), partial(tokenizer, **options)


class Embedder(Holder):
    def call(self, tokens, training=None):
        return self.module(**tokens).pooler_output


def sorted_batches():
    module, tokenize = encoder()

    @torch.inference_mode()
    def predict(rows):
        order = np.argsort(list(map(len, rows)))
        batches = [rows[order[at : at + 16]].tolist() for at in range(0, len(rows), 16)]
        found = [module(**tokenize(each, return_tensors="pt")).pooler_output for each in batches]
        return torch.cat(found).numpy()[np.argsort(order)]

    return predict


def scoring(rounds):
    rows, (module, tokenize) = [(each,) for each in texts(1500)], encoder()
    frame = workloads.session().createDataFrame(rows, "text string").repartition(2).cache()
    model = KerasModel(
        model=Embedder(module),
        feature_cols=["text"],
        preprocess=lambda columns: dict(tokenize(columns["text"].tolist(), return_tensors="np")),
    )
    udf = predict_batch_udf(sorted_batches, return_type=ArrayType(FloatType()), batch_size=10_000)
    scored = {"sparktf": model.transform(frame), "udf": frame.withColumn("prediction", udf("text"))}
    rates = defaultdict(list)
    for name in list(scored) * (int(rounds) + 1):
        rates[name].append(
            len(rows) / timed(scored[name].write.format("noop").mode("append").save)[0]
        )
    for name, values in rates.items():
        print(name, spread(values[1:]), "rows/s", sep="\t")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:] or [3])
