"""Models that every version of Keras can make, tf_keras included, with their rows."""

import numpy as np
from packaging.version import Version

from tests.support import custom_models as custom
from tests.support.library import IS_LEGACY, SGD, keras, layers, losses, tf
from tests.support.models import classifier, dense, table
from tests.support.references import SHORT, Case, functional

_random = np.random.default_rng(1)
IDS = {"features": _random.integers(0, 9, (98, 4)), "label": SHORT["label"]}
# Keras's metrics divide by the padded length, so each batch has a row of the greatest.
_lengths = np.where(np.arange(98) % 12 == 1, 6, _random.integers(1, 7, 98))
_sequences = [_random.integers(1, 9, length) for length in _lengths]
TAGS = {"features": _sequences, "label": [each % 3 for each in _sequences]}
TEXTS = {"features": _sequences, "label": SHORT["label"]}


def embedded(optimizer=None, **compile):
    def make(ids):
        parts = [layers.Flatten()(layers.Embedding(rows, 3)(ids)) for rows in (9, 5000)]
        return layers.Dense(1)(layers.Concatenate()(parts))

    return functional(make, dtype="int64", optimizer=optimizer, **compile)


def tagger(kind="metrics"):
    def make(ids):
        return layers.Dense(3, "softmax")(layers.Embedding(9, 4, mask_zero=True)(ids))

    loss = losses.SparseCategoricalCrossentropy()
    return functional(make, (None,), "int64", loss=loss, **{kind: ["accuracy"]})


def recurrent():
    def make(ids):
        return layers.Dense(1)(layers.SimpleRNN(3)(layers.Embedding(9, 4, mask_zero=True)(ids)))

    return functional(make, (None,), "int64")


def everyday():
    """Its loss couples the rows."""
    normalised = [layers.Dense(5), layers.BatchNormalization(momentum=0.5)]
    hidden = [*normalised, layers.Activation("tanh"), layers.Dropout(0.3)]
    return dense(*hidden, activation="sigmoid", optimizer=SGD(0.02), loss=losses.Dice())


def half_precision():
    hidden = layers.Dense(5, "tanh", dtype=keras.mixed_precision.Policy("mixed_float16"))
    scale = {"initial_scale": 128.0}
    return dense(hidden, optimizer=keras.mixed_precision.LossScaleOptimizer(SGD(0.1), **scale))


def normalized_images():
    """tf_keras has one operation for these, and another for rows of numbers."""
    images = [layers.Reshape((2, 1, 2)), layers.BatchNormalization(momentum=0.5), layers.Flatten()]
    return dense(*images, layers.Dense(3, "tanh"), layers.BatchNormalization(), optimizer=SGD(0.02))


def root_of_mean(true, predicted):
    return tf.sqrt(tf.reduce_mean(tf.square(true - predicted)))


def without_input():
    start = keras.initializers.GlorotUniform(seed=1)
    model = keras.Sequential([layers.Dense(1, kernel_initializer=start)])
    model.compile(SGD(0.1), "mse")
    return model


def two_outputs():
    def make(x):
        return [layers.Dense(1, name="y")(x), layers.Dense(1, "sigmoid", name="b")(x)]

    return functional(make, loss=["mse", "binary_crossentropy"], loss_weights=[1, 0.5])


WEIGHTED = {"weight_col": "weight"}
COMMON = {
    "plain": Case(lambda: classifier(metrics=["accuracy", keras.metrics.AUC(name="auc")])),
    "l2": Case(
        lambda: dense(layers.Dense(5, "tanh", kernel_regularizer="l2", activity_regularizer="l1"))
    ),
    "row weights": Case(lambda: dense(weighted_metrics=["mae"]), params=WEIGHTED),
    "class weights": Case(classifier, params={"class_weight": {0: 0.5, 1: 3.0}}),
    "global_clipnorm": Case(lambda: dense(optimizer=SGD(0.1, global_clipnorm=0.2))),
    "clipvalue": Case(lambda: dense(optimizer=SGD(0.1, clipvalue=0.05))),
    "schedule and ema": Case(
        lambda: dense(
            optimizer=SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 3, 0.5), use_ema=True)
        )
    ),
    "embedding": Case(embedded, IDS),
}
UNCOMMON = {
    "subclassed": Case(custom.compiled(custom.Subclassed), SHORT),
    "activity in own layer": Case(lambda: dense(custom.Shifted(activity_regularizer="l2")), SHORT),
    "huber's delta": Case(lambda: dense(loss=losses.Huber(0.1)), SHORT),
    "cosine across rows": Case(
        lambda: dense(loss=losses.CosineSimilarity(axis=0)), SHORT, coupled=["cosine_similarity"]
    ),
    "layer norm": Case(lambda: dense(layers.Dense(5), layers.LayerNormalization()), SHORT),
    "softmax across rows": Case(
        lambda: dense(layers.Dense(5), layers.Softmax(axis=0)), SHORT, coupled=["softmax"]
    ),
    "no input": Case(without_input, SHORT),
    "own step": Case(custom.compiled(custom.OwnStep, None), SHORT),
    "gan": Case(custom.gan, SHORT, {"label_cols": []}),
    "sum": Case(lambda: dense(optimizer=SGD(0.01), loss=losses.MeanSquaredError("sum")), SHORT),
    # Older Keras counts padding in a metric that has no weights.
    "masked loss": Case(
        tagger, TAGS, reference=lambda: tagger("weighted_metrics"), weighs_positions=True
    ),
    "masked recurrence": Case(recurrent, TEXTS),
    "batch norm": Case(normalized_images, SHORT),
    "coupled loss": Case(lambda: dense(loss=root_of_mean), SHORT, coupled=["root_of_mean"]),
    "loss scaling": Case(half_precision, SHORT, tolerance=2e-3),
    "clipped sparse adam": Case(
        lambda: embedded(keras.optimizers.Adam(0.01, global_clipnorm=0.1)), IDS
    ),
    "adagrad": Case(lambda: embedded(keras.optimizers.Adagrad(0.1, clipnorm=0.5)), IDS),
    "several buffers": Case(
        lambda: dense(*(layers.Dense(n, "tanh") for n in (3, 600, 600))), SHORT
    ),
    "xla": Case(lambda: classifier(jit_compile=True, metrics=["accuracy"]), SHORT),
    "eager, not exact": Case(
        lambda: classifier(run_eagerly=True, metrics=["accuracy"]), table(26), {"exact": False}
    ),
    "two outputs": Case(two_outputs, table(96), {"label_cols": ["weight", "label"]}),
}
if IS_LEGACY:
    older = keras.optimizers.legacy
    UNCOMMON["older sgd"] = Case(lambda: dense(optimizer=older.SGD(0.1, 0.9, decay=0.1)), SHORT)
    UNCOMMON["older adam"] = Case(lambda: embedded(older.Adam(0.01, global_clipnorm=0.1)), IDS)
else:
    COMMON["accumulation"] = Case(lambda: dense(optimizer=SGD(0.1, gradient_accumulation_steps=2)))
    UNCOMMON["batch norm, dropout and dice"] = Case(everyday, SHORT, coupled=["dice"])
if Version(keras.__version__) >= Version("3.7"):  # which brought this reduction
    UNCOMMON["mean_with_sample_weight"] = Case(
        lambda: dense(loss=losses.MeanSquaredError("mean_with_sample_weight")), SHORT, WEIGHTED
    )
CASES = COMMON | UNCOMMON
