"""Times a step with `exact` on and off: `exactness.py ROUNDS`."""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import keras
import workloads
from clocks import epoch_clock
from keras import layers, ops

import sparktf


def resnet():
    """ResNet-8, with nine BatchNormalizations."""

    def convolved(x, filters, size, stride=1):
        x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
        return layers.BatchNormalization()(x)

    images = keras.Input((32, 32, 3))
    x = layers.ReLU()(convolved(images, 16, 3))
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        inner = convolved(layers.ReLU()(convolved(x, filters, 3, stride)), filters, 3)
        x = layers.ReLU()(inner + (x if stride == 1 else convolved(x, filters, 1, stride)))
    network = keras.Model(images, layers.Dense(1)(layers.GlobalAveragePooling2D()(x)))
    network.compile("adam", "mse")
    return network


class InBatchNegatives(keras.Layer):
    def call(self, queries, candidates):
        own = ops.sum(queries * candidates, axis=1)
        scores = ops.matmul(queries, ops.transpose(sparktf.all_gather(candidates)))
        self.add_loss(ops.mean(ops.logsumexp(scores, axis=1) - own))
        return own


def towers():
    pairs = keras.Input((2, 64))
    ends = [layers.Dense(64)(layers.Dense(256, "relu")(pairs[:, side])) for side in (0, 1)]
    network = keras.Model(pairs, InBatchNegatives()(*ends))
    network.compile("adam")
    return network


# The model, the values in a row, the batch size, the steps in an epoch, and the labels.
MODELS = {
    "ResNet-8": (resnet, 3072, 128, 15, ["label"]),
    "two towers": (towers, 128, 512, 200, []),
}


def step_ms(estimator, frame, steps):
    """The first epoch is left out, since it includes tracing."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "epochs")
        estimator.fit(frame, {estimator.callbacks: [epoch_clock(keras, log)]})
        epochs = [line.split() for line in log.read_text().splitlines()]
    return 1000 * statistics.median(float(time) for epoch, time in epochs if epoch != "0") / steps


def main(rounds):
    spark = workloads.session()
    for name, (make, width, batch_size, steps, labels) in MODELS.items():
        features = f"transform(sequence(1, {width}), x -> float(sin(id * x))) features"
        frame = spark.range(batch_size * steps).selectExpr(features, "id % 2 label").cache()
        estimator = sparktf.KerasEstimator(
            model=make(), label_cols=labels, batch_size=batch_size, epochs=3, num_workers=2
        )
        times = defaultdict(list)
        for exact in (True, False) * rounds:
            estimator.setParams(exact=exact, verbose=0)
            times[f"exact={exact}"].append(step_ms(estimator, frame, steps))
        for key, each in times.items():
            spread = f"({min(each):.2f} to {max(each):.2f})"
            print(f"{name}, {key}: {statistics.median(each):.2f} ms {spread}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
