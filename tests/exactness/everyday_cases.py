"""Models of Keras 3 with random layers, coupled rows or padded labels, with their rows."""

import keras
import numpy as np
from keras import layers
from keras.optimizers import SGD

from tests.support import coupling_models as coupling
from tests.support.custom_models import HiddenSum, RemembersRows, WorstError, compiled
from tests.support.models import classifier, dense, table
from tests.support.references import (
    SHORT,
    Case,
    functional,
)

_random = np.random.default_rng(2)
# Each batch of 12 has a row of the greatest length, which most of its shares lack.
LENGTHS = np.where(np.arange(38) % 12 == 1, 7, _random.integers(1, 6, 38))
ROWS_OF_IDS = [_random.integers(1, 9, length) for length in LENGTHS]
TAGS = {"features": ROWS_OF_IDS, "label": [each % 3 for each in ROWS_OF_IDS]}
FLAGS = {"features": ROWS_OF_IDS, "label": [(each % 2).astype("float32") for each in ROWS_OF_IDS]}
TEXTS = {"features": np.array([" ".join(map(str, each)) for each in ROWS_OF_IDS], object)}
TEXTS["label"] = SHORT["label"][:38]
IMAGES = {"features": _random.random((26, 6, 6, 3), "float32"), "label": SHORT["label"][:26]}
FEW = table(38)
# The first rows have one label, so they alone do not show that F1 couples rows.
SORTED = {name: values[np.argsort(FEW["label"])] for name, values in FEW.items()}
VALIDATED = FEW | {"held": np.arange(38) % 3 == 0}
# The first rows are complete, so they do not show that the loss counts the known labels.
UNKNOWN = FEW | {"label": np.where((np.arange(38) > 8) & (FEW["weight"] > 1.5), -999, FEW["label"])}
RARE = FEW | {"features": np.where(np.arange(38)[:, None] % 17 == 16, -999, FEW["features"])}
IDS = FEW | {"features": _random.integers(0, 7, (38, 4))}
PAIRED = IMAGES | {"label": _random.random((26, 2), "float32")}
ITEMS = FEW | {"label": np.arange(38, dtype="float32") % 7}


def noisy(**compile):
    shared = layers.Dropout(0.3, noise_shape=(1, 5))
    hidden = [layers.GaussianNoise(0.3), layers.Dense(5, "tanh"), layers.Dropout(0.4), shared]
    return dense(*hidden, layers.GaussianDropout(0.2), layers.AlphaDropout(0.2), **compile)


def normalised(synchronized=False, **compile):
    normalise = layers.BatchNormalization(momentum=0.5, synchronized=synchronized)
    hidden = [layers.Dense(5), normalise, layers.Activation("tanh"), layers.Dropout(0.2)]
    return dense(*hidden, optimizer=SGD(0.02), **compile)


def augmented():
    def make(x):
        for layer in (
            *(layers.RandomFlip(), layers.RandomRotation(0.2), layers.RandomZoom(0.2)),
            *(layers.RandomTranslation(0.2, 0.2), layers.RandomContrast(0.3)),
            *(layers.RandomBrightness(0.2, (0, 1)), layers.RandomCrop(5, 5), layers.Conv2D(3, 2)),
            *(
                layers.BatchNormalization(),
                layers.SpatialDropout2D(0.3),
                layers.GlobalAveragePooling2D(),
            ),
        ):
            x = layer(x)
        return layers.Dense(1)(x)

    return functional(make, (6, 6, 3), optimizer=SGD(0.005))


def attends_to_text():
    """It pads the words itself."""

    def make(text):
        ids = layers.TextVectorization(vocabulary=list("12345678"))(text)
        x = layers.Dropout(0.3, noise_shape=(1, None, 4))(
            layers.Embedding(10, 4, mask_zero=True)(ids)
        )
        x = layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x)
        return layers.Dense(1)(layers.GlobalAveragePooling1D()(layers.Dropout(0.3)(x)))

    return functional(make, (), "string")


def tagger(units=3, activation="softmax", last=lambda x: x, **compile):
    def make(ids):
        x = layers.Dropout(0.2)(layers.Embedding(9, 4, mask_zero=True)(ids))
        x = layers.GRU(3, return_sequences=True, dropout=0.2, recurrent_dropout=0.2)(x)
        return last(layers.Dense(units, activation)(x))

    return functional(make, (None,), "int64", **compile)


def remasked(make, loss, weighted_metrics=None):
    def reference():
        model = coupling.Remasked(make())
        model.compile(SGD(0.1), loss, weighted_metrics=weighted_metrics)
        return model

    return reference


def tags():
    return tagger(loss="sparse_categorical_crossentropy", metrics=["accuracy"])


def as_built(kind):
    return compiled(kind, loss=None)


def two_towers(config):
    model = coupling.TwoTowers()
    model.compile(keras.optimizers.Adam(0.02, epsilon=1e-3))
    return model


def mixed_up(mix):
    model = coupling.MixesImages(mix)
    model.compile(SGD(0.05), "mse")
    return model


def with_layer(*stack, **compile):
    return lambda: dense(layers.Dense(5, "tanh"), *(make() for make in stack), **compile)


def looks_up_in_a_mixing_layer():
    return functional(
        lambda ids: layers.Dense(1)(coupling.CentredItems()(ids[:, 0])),
        dtype="int64",
        optimizer=keras.optimizers.Adam(0.02, epsilon=1e-3),
    )


def looks_up(*stack, **compile):
    def make(ids):
        for layer in stack:
            ids = layer()(ids)
        return layers.Dense(1)(layers.Flatten()(ids))

    adam = keras.optimizers.Adam(0.02, epsilon=1e-3, global_clipnorm=0.5)
    return functional(make, dtype="int64", optimizer=adam, **compile)


def centres_words():
    def make(text):
        ids = layers.TextVectorization(vocabulary=list("12345678"))(text)
        x = layers.Embedding(10, 4, mask_zero=True)(ids)
        x = layers.Add()([x, coupling.Centred()(x)])
        return layers.Dense(1)(layers.GlobalAveragePooling1D()(x))

    return functional(make, (), "string")


HELD_OUT = {"validation_col": "held"}
CASES = {
    "noise": Case(noisy, FEW),
    "noise with xla": Case(lambda: noisy(jit_compile=True), FEW, reference=noisy),
    "noise eagerly": Case(lambda: noisy(run_eagerly=True), table(14), undivided=True),
    "keras.random": Case(with_layer(coupling.Sampling), FEW),
    "samples first": Case(with_layer(coupling.SamplesFirst), FEW, coupled=["samples_first"]),
    "batch norm with xla": Case(lambda: normalised(jit_compile=True), FEW, reference=normalised),
    "synchronized, not exact": Case(lambda: normalised(True), FEW, {"exact": False}),
    "augmentation": Case(augmented, IMAGES),
    "attention on text": Case(attends_to_text, TEXTS),
    "tagger": Case(
        tags,
        TAGS,
        reference=remasked(tags, "sparse_categorical_crossentropy", ["accuracy"]),
        weighs_positions=True,
    ),
    "rmse and r squared": Case(
        lambda: dense(loss=coupling.rmse, metrics=[coupling.r_squared, coupling.MeanOfBatches()]),
        VALIDATED,
        HELD_OUT | {"batch_size": 8},
        coupled=["rmse", "r_squared", "batches"],
    ),
    "f1": Case(lambda: classifier(metrics=[coupling.f1]), SORTED, coupled=["f1"]),
    "largest error": Case(lambda: dense(metrics=[WorstError()]), FEW, coupled=["worst"]),
    "weighted mean as one number": Case(
        lambda: dense(loss=coupling.mean_error),
        FEW,
        {"weight_col": "weight"},
        coupled=["mean_error"],
    ),
    "in-batch mean": Case(
        as_built(coupling.InBatchMean), VALIDATED, HELD_OUT, coupled=["compute_loss"]
    ),
    "in-batch sum": Case(as_built(coupling.InBatchSum), FEW, coupled=["compute_loss"]),
    "missing label code": Case(
        lambda: dense(loss=coupling.error_where_known), UNKNOWN, coupled=["error_where_known"]
    ),
    "in its own __call__": Case(
        lambda: dense(loss=coupling.CalledDirectly()), UNKNOWN, coupled=["called_directly"]
    ),
    "hardest rows": Case(lambda: dense(loss=coupling.hardest), table(36), coupled=["hardest"]),
    "two towers": Case(two_towers, ITEMS, coupled=["compute_loss"]),
    "lookups in a mixing layer": Case(looks_up_in_a_mixing_layer, IDS, coupled=["centred_items"]),
    "centred": Case(
        with_layer(coupling.Centred, lambda: layers.Dropout(0.2)), FEW, coupled=["centred"]
    ),
    "positions": Case(lambda: looks_up(coupling.WithPositions), IDS),
    "positions with xla": Case(lambda: looks_up(coupling.WithPositions, jit_compile=True), IDS),
    "one table for ids and positions": Case(
        lambda: looks_up(coupling.OneTable), IDS, coupled=["one_table"]
    ),
    "in pairs": Case(with_layer(coupling.InPairs), FEW, coupled=["in_pairs"]),
    "centred words": Case(centres_words, TEXTS, coupled=["centred"]),
    "in a tf.function": Case(compiled(coupling.TracedEarly), FEW, coupled=["centred"]),
    "filled in where rare": Case(
        lambda: dense(coupling.FillsIn(), layers.Dense(5, "tanh")), RARE, coupled=["fills_in"]
    ),
    "state from rows": Case(with_layer(RemembersRows), FEW, coupled=["remembers_rows"]),
    "summed penalty": Case(with_layer(coupling.SummedPenalty), FEW, coupled=["summed_penalty"]),
    "shuffled": Case(with_layer(coupling.Shuffled), FEW, coupled=["shuffled"]),
    "mixup": Case(lambda: mixed_up(layers.MixUp(seed=1)), PAIRED, coupled=["mix_up"]),
    "cutmix": Case(lambda: mixed_up(layers.CutMix(seed=1)), PAIRED, coupled=["cut_mix"]),
    "all_gather": Case(as_built(coupling.Gathers), FEW),
    "replica context": Case(as_built(coupling.GathersFromReplicas), FEW),
    "gradients in a helper": Case(as_built(coupling.Penalised), FEW),
    "needs three rows": Case(
        lambda: dense(coupling.NeedsThreeRows()), table(36), coupled=["needs_three_rows"]
    ),
    "hidden sum": Case(as_built(HiddenSum), FEW, undivided=True),
}
