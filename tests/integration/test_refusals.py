"""Bad input is refused by name before any worker starts, and leaves nothing in the store."""

import venv

import keras
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.pipeline import Pipeline
from pyspark.ml.tuning import TrainValidationSplit

from sparktf import KerasModel, SparkTFError
from tests.support.models import classifier, dense, quiet

pytestmark = pytest.mark.usefixtures("no_workers")

ROWS = """select array(1.0d, 2, 3, id) features, cast(id % 2 as double) label, id, id + 1 from_one,
    if(id < 2, null, 1.0d) gaps, array(1.0d, if(id = 0, double('nan'), 1), 1, 1) nan, 'a' word,
    sequence(1, element_at(array(3, 5, 4), int(id) + 1)) uneven, false never,
    map('a', 1) pairs, named_struct('a', 1) record, id + 16777217 big,
    array(4.0d, 3, 2, 1) more from range(3)"""


def softmax(loss="sparse_categorical_crossentropy"):
    return dense(units=3, activation="softmax", loss=loss)


def sequential(*parts, compile=True):
    model = keras.Sequential(parts)
    if compile:
        model.compile("sgd", "mse")
    return model


def pooled(*parts):
    return sequential(
        keras.Input((None,)), *parts, layers.GlobalAveragePooling1D(), layers.Dense(1)
    )


def words():
    return layers.TextVectorization(vocabulary=["a", "b"])


def reading(mask_zero=False):
    parts = [words(), layers.Embedding(9, 2, mask_zero=mask_zero), layers.GlobalAveragePooling1D()]
    return sequential(keras.Input((1,), dtype="string"), *parts, layers.Dense(1))


def in_python(columns):
    return tf.reshape(tf.numpy_function(abs, [columns["features"]], tf.float64), [-1, 4])


WORDS = words()
CASES = {
    "no column": (dense, {"feature_cols": ["feature"]}, "no column 'feature'.*mean 'features'"),
    "no model": (lambda: None, {}, "Set `model`"),
    "uncompiled": (lambda: sequential(layers.Dense(1), compile=False), {}, "not compiled"),
    "shape": (lambda: dense(inputs=5), {}, r"shape \(4,\), but .* takes \(5,\)"),
    "lengths that divide": (dense, {"feature_cols": ["uneven"]}, r"\(3 to 5,\), but .* \(4,\)"),
    "no mask": (lambda: pooled(layers.Embedding(9, 2)), {"feature_cols": ["uneven"]}, "not mask"),
    "dropped mask": (
        lambda: pooled(layers.Embedding(9, 2, mask_zero=True), layers.Conv1D(2, 2)),
        {"feature_cols": ["uneven"]},
        "drops the mask at conv1d",
    ),
    "text without a mask": (reading, {"feature_cols": ["word"]}, "output_sequence_length"),
    "text padded by preprocess": (
        lambda: pooled(layers.Embedding(9, 2)),
        {"feature_cols": ["word"], "preprocess": lambda columns: WORDS(columns["word"])},
        "not mask",
    ),
    "python in preprocess": (dense, {"preprocess": in_python}, "calls Python"),
    "null label": (dense, {"label_cols": ["gaps"]}, "column 'gaps' in 2 rows"),
    "kept label": (dense, {"label_cols": ["gaps"], "missing": "keep"}, "covers features only"),
    "nan": (dense, {"feature_cols": ["nan"]}, "column 'nan' in 1 row"),
    "string feature": (dense, {"feature_cols": ["word"]}, "'word' holds strings.*StringIndexer"),
    "string label": (dense, {"label_cols": ["word"]}, "'word'. hold strings. Text labels need"),
    "number for text": (reading, {"feature_cols": ["id"]}, "holds numbers.*cast..string"),
    "scrambled": (
        lambda: sequential(keras.Input((4, 2)), layers.Flatten(), layers.Dense(1)),
        {"feature_cols": ["features", "more"]},
        "would scramble them.*tf.stack",
    ),
    "flag": (dense, {"validation_col": "label"}, "must be a boolean column"),
    "two weights": (dense, {"weight_col": "id", "class_weight": {0: 2}}, "not both. Multiply"),
    "map": (dense, {"feature_cols": ["pairs"]}, "'pairs' has type map.*element_at"),
    "struct": (dense, {"feature_cols": ["record"]}, "'record' has type struct.*its fields"),
    "label range": (softmax, {"label_cols": ["from_one"]}, "range from 1 to 3.*take 0 to 2"),
    "binary range": (classifier, {"label_cols": ["id"]}, "range from 0 to 2.*takes 0 to 1"),
    "not one-hot": (lambda: softmax("categorical_crossentropy"), {}, "Use sparse_categorical"),
    "rounded id": (
        lambda: sequential(
            keras.Input((1,)), layers.Hashing(3, output_mode="one_hot"), layers.Dense(1)
        ),
        {"feature_cols": ["big"]},
        "would round",
    ),
    "no validation rows": (dense, {"validation_col": "never"}, "marks no row"),
    "tiny split": (dense, {"validation_split": 0.01}, "leaves none to validate"),
    "two splits": (dense, {"validation_split": 0.5, "validation_col": "never"}, "not both"),
    "task": (softmax, {"task": "regression"}, "needs a model that gives one value"),
    "slots": (dense, {"num_workers": 4}, "needs 4 task slots at once, and Spark has 3"),
    "idle config": (dense, {"config": {"units": 3}}, "`config` has no effect"),
    "callback": (dense, {"callbacks": [print]}, "must hold Keras callbacks"),
    "preprocess": (dense, {"preprocess": lambda columns: columns["x"]}, "`preprocess` failed"),
    "store": (dense, {"store": "/proc/nowhere"}, "Cannot create /proc/nowhere"),
}


@pytest.mark.parametrize("name", CASES)
def test_bad_input_is_named(spark, tmp_path, name):
    model, params, message = CASES[name]
    with pytest.raises(SparkTFError, match=message):
        quiet(model(), **{"store": tmp_path} | params).fit(spark.sql(ROWS))
    assert not list(tmp_path.iterdir())


def test_text_of_any_length_is_welcome_with_a_mask(spark):
    frame = spark.sql("select explode(array('a', 'b a b b')) word").coalesce(1)
    model = KerasModel(model=reading(mask_zero=True), feature_cols=["word"])
    together, alone = (model.transform(each).first() for each in (frame, frame.limit(1)))
    assert together.prediction == pytest.approx(alone.prediction, abs=1e-6)


def test_an_empty_frame_and_a_pandas_frame_are_named(spark):
    with pytest.raises(SparkTFError, match="The DataFrame is empty"):
        quiet(dense()).fit(spark.sql(ROWS).where("id < 0"))
    with pytest.raises(SparkTFError, match="Expected a Spark DataFrame, not pandas"):
        quiet(dense()).fit(pd.DataFrame())


def test_a_missing_default_column_names_its_param(spark):
    with pytest.raises(SparkTFError, match=r"no column 'label'.*default of `label_cols`"):
        quiet(dense()).fit(spark.sql(ROWS).withColumnRenamed("label", "price"))


def test_a_callback_that_holds_the_session_is_named(spark):
    callback = keras.callbacks.LambdaCallback(on_train_end=lambda logs: spark.range(1))
    with pytest.raises(SparkTFError, match="Cannot send `callbacks`"):
        quiet(dense(), callbacks=[callback]).fit(spark.sql(ROWS))


@pytest.mark.parametrize("wrap", [lambda stage: stage, lambda stage: Pipeline(stages=[stage])])
def test_a_tuner_cannot_use_run_id(spark, wrap):
    estimator = wrap(quiet(dense(), run_id="shared"))
    tuner = TrainValidationSplit(
        estimator=estimator, estimatorParamMaps=[{}], evaluator=RegressionEvaluator()
    )
    with pytest.raises(SparkTFError, match="cannot be used in a tuner"):
        tuner.fit(spark.sql(ROWS).select("features", "label"))


def test_tasks_in_a_python_without_the_libraries_say_so(spark, monkeypatch, tmp_path):
    venv.create(tmp_path / "bare")
    monkeypatch.setattr(spark.sparkContext, "pythonExec", str(tmp_path / "bare/bin/python"))
    with pytest.raises(SparkTFError, match=r"tasks has no .* point PYSPARK_PYTHON at"):
        quiet(dense()).fit(spark.sql(ROWS))
