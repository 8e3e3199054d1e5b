"""What an error advises works. Each case follows the advice of test_refusals' case of that name.

Advice that takes more than another model, Param or column is followed beside its error's test.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from pyspark.ml.feature import StringIndexer

from sparktf.backends.tensorflow.worker.jobs import FitJob
from tests.integration.test_refusals import CASES, ROWS, WORDS, pooled, reading, sequential, softmax
from tests.support.models import dense, quiet

pytestmark = pytest.mark.usefixtures("worker_here")


def on(*expressions, model=None, **params):
    """The features are these expressions over the refusals' rows."""
    columns = [f"{each} as x{index}" for index, each in enumerate(expressions)]
    names = [f"x{index}" for index in range(len(columns))]
    build = model or (lambda: dense(inputs=len(columns)))
    return build, {"feature_cols": names, **params}, lambda rows: rows.selectExpr("*", *columns)


def indexed(rows):
    return StringIndexer(inputCol="word", outputCol="index").fit(rows).transform(rows)


def masked():
    return pooled(layers.Embedding(9, 2, mask_zero=True))


def of_one_length():
    words = layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=3)
    parts = [words, layers.Embedding(9, 2), layers.GlobalAveragePooling1D(), layers.Dense(1)]
    return sequential(keras.Input((1,), dtype="string"), *parts)


def one_hot(lookup, dtype):
    return sequential(keras.Input((1,), dtype=dtype), lookup, layers.Dense(1))


def padded_to_three(columns):
    return WORDS(columns["word"])[:, :1] * tf.ones([1, 3], "int64")


WAYS_OUT = {
    "no mask": [(masked, {"feature_cols": ["uneven"]})],
    "dropped mask": [on("slice(uneven, 1, 3)", model=CASES["dropped mask"][0])],
    "text without a mask": [
        on("word", model=of_one_length),
        on("word", model=lambda: reading(mask_zero=True)),
    ],
    "text padded by preprocess": [
        (masked, CASES["text padded by preprocess"][1]),
        (CASES["no mask"][0], {"feature_cols": ["word"], "preprocess": padded_to_three}),
    ],
    "python in preprocess": [(dense, {"preprocess": lambda columns: tf.abs(columns["features"])})],
    "null label": [(dense, {"label_cols": ["gaps"], "missing": "skip"})],
    "kept label": [
        on(
            "double(int(gaps))",
            missing="keep",
            preprocess=lambda columns: keras.ops.nan_to_num(columns["x0"])[:, None],
        )
    ],
    "string feature": [
        (lambda: dense(inputs=1), {"feature_cols": ["index"]}, indexed),
        on(
            "word",
            model=lambda: one_hot(
                layers.StringLookup(vocabulary=["a"], output_mode="one_hot"), "string"
            ),
        ),
    ],
    "string label": [(dense, {"label_cols": ["index"]}, indexed)],
    "number for text": [on("string(id)", model=of_one_length)],
    "map": [on("element_at(pairs, 'a')", "map_values(pairs)")],
    "struct": [(lambda: dense(inputs=1), {"feature_cols": ["record.a"]})],
    "label range": [
        (softmax, {"label_cols": ["y"]}, lambda rows: rows.selectExpr("*", "from_one - 1 y"))
    ],
    "not one-hot": [(softmax, {})],
    "rounded id": [
        on("big", model=lambda: one_hot(layers.Hashing(3, output_mode="one_hot"), "int64"))
    ],
    "scrambled": [
        (
            CASES["scrambled"][0],
            CASES["scrambled"][1]
            | {"preprocess": lambda columns: tf.stack(list(columns.values()), axis=-1)},
        )
    ],
    "flag": [
        (dense, {"validation_col": "y"}, lambda rows: rows.selectExpr("*", "boolean(label) y"))
    ],
    "two weights": [(dense, {"weight_col": "from_one"})],
    "task": [(softmax, {"task": "raw"})],
    "idle config": [(lambda: lambda config: dense(**config), {"config": {"units": 1}})],
}


class Trained(Exception):
    pass


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=name) for name, cases in WAYS_OUT.items() for case in cases]
)
def test_the_way_out_trains(spark, monkeypatch, case):
    def train_and_save_nothing(*arguments):
        raise Trained(train(*arguments)[2])

    train = FitJob.train
    monkeypatch.setattr(FitJob, "train", train_and_save_nothing)
    model, params, *changes = case
    rows = changes[0](spark.sql(ROWS)) if changes else spark.sql(ROWS)
    with pytest.raises(Trained) as trained:
        quiet(model(), **params).fit(rows)
    assert np.isfinite(list(trained.value.args[0].values())).all()


def test_each_way_out_belongs_to_a_refusal():
    assert WAYS_OUT.keys() <= CASES.keys()
