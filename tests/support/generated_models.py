"""A seeded generator of models, with their rows and their batch size."""

import keras
import numpy as np
from keras import layers, losses, metrics, optimizers

from tests.support import coupling_models as coupling
from tests.support.custom_models import WorstError
from tests.support.references import Case

_ROWS = 60
_WIDTH = 5


def _tables():
    random = np.random.default_rng(0)
    ids = [random.integers(1, 9, length) for length in random.integers(1, 7, _ROWS)]
    features = {
        "table": random.normal(size=(_ROWS, 4)).astype("float32"),
        "image": random.random((_ROWS, 6, 6, 2), "float32"),
        "sequence": ids,
        "tagging": ids,
    }
    common = {
        "weight": random.uniform(0.1, 3, _ROWS).astype("float32"),
        "held": np.arange(_ROWS) % 4 == 3,
    }
    labels = dict.fromkeys(features, random.integers(0, 2, _ROWS).astype("float32"))
    labels["tagging"] = [(each % 2).astype("float32") for each in ids]
    return {kind: {"features": features[kind], "label": labels[kind], **common} for kind in labels}


TABLES = _tables()
_OPTIMIZERS = [
    lambda: optimizers.SGD(0.05),
    lambda: optimizers.SGD(0.02, momentum=0.9, nesterov=True),
    lambda: optimizers.SGD(0.05, global_clipnorm=0.3, weight_decay=0.01),
    lambda: optimizers.SGD(0.05, gradient_accumulation_steps=2),
    # With the usual epsilon, these turn the rounding of a gradient that is zero into full steps.
    lambda: optimizers.Adam(0.01, epsilon=1e-3),
    lambda: optimizers.AdamW(0.01, epsilon=1e-3, clipvalue=0.1),
    lambda: optimizers.RMSprop(0.005, epsilon=1e-4),
    lambda: optimizers.Adagrad(0.05),
    lambda: optimizers.Adadelta(0.5, epsilon=1e-4),
    lambda: optimizers.Adafactor(0.01, epsilon_1=1e-6),
    lambda: optimizers.Adamax(0.01, epsilon=1e-3),
    lambda: optimizers.Nadam(0.01, epsilon=1e-3),
    lambda: optimizers.Ftrl(0.05),
    lambda: optimizers.Lamb(0.01, epsilon=1e-3),
    lambda: optimizers.Lion(2e-7),  # it follows only a gradient's sign, also that of rounding
    lambda: optimizers.Muon(0.001, epsilon=1e-3),
    lambda: optimizers.ScheduleFreeAdamW(0.01, epsilon=1e-3),
    lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.05)),
]
_ANYWHERE = [
    lambda: layers.Dropout(0.3),
    lambda: layers.GaussianNoise(0.2),
    lambda: layers.GaussianDropout(0.2),
    lambda: layers.AlphaDropout(0.1),
    lambda: layers.BatchNormalization(momentum=0.8, epsilon=0.05),
    lambda: layers.LayerNormalization(epsilon=0.05),
    lambda: layers.Dense(_WIDTH, "tanh", kernel_regularizer="l2"),
    lambda: layers.Dense(_WIDTH, "gelu"),
]
_FOR_ROWS = [
    *_ANYWHERE,
    lambda: layers.Dropout(0.3, noise_shape=(1, _WIDTH)),
    lambda: layers.Dense(_WIDTH, "tanh", activity_regularizer="l2"),
    coupling.Sampling,
    coupling.SamplesFirst,
    coupling.Shuffled,
    coupling.SummedPenalty,
    coupling.ClipsRareValues,
    coupling.CentresLargeBatches,
]
_FOR_IMAGES = [
    *_ANYWHERE,
    lambda: layers.SpatialDropout2D(0.3),
    lambda: layers.Conv2D(_WIDTH, 2, padding="same", activation="tanh"),
]
_AUGMENTATION = [
    layers.RandomFlip,
    lambda: layers.RandomRotation(0.2),
    lambda: layers.RandomZoom(0.2),
    lambda: layers.RandomTranslation(0.2, 0.2),
    lambda: layers.RandomContrast(0.3),
    lambda: layers.RandomBrightness(0.2, (0, 1)),
    layers.MixUp,
    layers.CutMix,
]
_FOR_SEQUENCES = [*_ANYWHERE, lambda: layers.SpatialDropout1D(0.3)]
_RECURRENT = [layers.SimpleRNN, layers.GRU, layers.LSTM]
_BY_POSITION = [
    lambda: "binary_crossentropy",
    lambda: "mse",
    lambda: losses.Huber(0.3),
    lambda: losses.BinaryFocalCrossentropy(),
    lambda: losses.MeanSquaredError("sum"),
]
_LOSSES = [*_BY_POSITION, losses.Dice, losses.Tversky, lambda: coupling.rmse]
_LOSSES += [lambda: coupling.without_rare_errors, lambda: coupling.hardest_few]
_METRICS = [
    lambda: "mae",
    lambda: "binary_accuracy",
    lambda: metrics.Precision(name="precision"),
    lambda: metrics.RootMeanSquaredError(name="root"),
    lambda: coupling.r_squared,
    lambda: coupling.f1,
    coupling.MeanOfBatches,
    WorstError,
]


def generated(seed):
    random = np.random.default_rng([seed, 0])
    kind = str(random.choice(["table", "table", "image", "sequence", "tagging"]))
    params = {"batch_size": int(random.integers(5, 24)), "epochs": 2}
    if random.random() < 0.3:
        params["validation_col"] = "held"
    if random.random() < 0.3 and kind != "tagging":
        params["weight_col"] = "weight"

    def model():
        return _compiled(_network(kind, np.random.default_rng([seed, 1])), kind, seed)

    def remasked():
        return _compiled(coupling.Remasked(model()), kind, seed)

    if kind != "tagging":
        return Case(model, TABLES[kind], params)
    # Keras loses the mask unless the labels have the output's shape, which sparktf gives them.
    labels = {"label": [each[:, None] for each in TABLES[kind]["label"]]}
    return Case(model, TABLES[kind], params, reference=remasked, reference_rows=labels)


def _some(random, makers, most):
    return [makers[at]() for at in random.permutation(len(makers))[: random.integers(most + 1)]]


def _one(random, makers):
    return makers[random.integers(len(makers))]


def _through(x, stack):
    for layer in stack:
        x = layer(x)
    return x


def _network(kind, random):
    if kind == "table":
        inputs = keras.Input((4,))
        x = _through(inputs, [layers.Dense(_WIDTH), *_some(random, _FOR_ROWS, 5)])
    elif kind == "image":
        inputs = keras.Input((6, 6, 2))
        stack = [*_some(random, _AUGMENTATION, 3), layers.Conv2D(_WIDTH, 3)]
        x = _through(inputs, [*stack, *_some(random, _FOR_IMAGES, 3)])
        x = layers.GlobalAveragePooling2D()(x)
    else:
        inputs = keras.Input((None,), dtype="int64")
        x = layers.Embedding(9, _WIDTH, "random_normal", mask_zero=True)(inputs)
        if random.random() < 0.5:
            x = coupling.AddsPositions()(x)
        x = _through(x, _some(random, _FOR_SEQUENCES, 2))
        if random.random() < 0.3:
            x = layers.MultiHeadAttention(2, 2, dropout=0.2)(x, x)
        rates = dict(
            zip(["dropout", "recurrent_dropout"], random.choice([0, 0.2], 2).tolist(), strict=True)
        )
        x = _one(random, _RECURRENT)(_WIDTH, return_sequences=kind == "tagging", **rates)(x)
    looks_up = kind != "tagging" and random.random() < 0.2
    model = coupling.LooksUpInItsLoss if looks_up else keras.Model
    return model(inputs, layers.Dense(1, "sigmoid")(x))


def _compiled(model, kind, seed):
    """Keras's own metrics count a tagger's padding, so they are no reference for it."""
    random = np.random.default_rng([seed, 2])
    loss = _one(random, _BY_POSITION if kind == "tagging" else _LOSSES)()
    logged = [] if kind == "tagging" else _some(random, _METRICS, 3)
    model.compile(_one(random, _OPTIMIZERS)(), loss, metrics=logged)
    if isinstance(model.optimizer, optimizers.ScheduleFreeAdamW):
        # It starts from a copy of the weights. Built in Keras's first trace, it starts from zeros.
        model.optimizer.build(model.trainable_weights)
    return model
