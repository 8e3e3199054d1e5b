"""`window` on Spark: from an unsorted long table to forecasts."""

from datetime import date, timedelta

import mlflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pyspark.errors import PythonException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import SQLTransformer, VectorAssembler
from pyspark.ml.tuning import TrainValidationSplit

import sparktf
from sparktf import KerasModel, SparkTFError
from sparktf._spark import compat
from sparktf.inference import forecasts
from tests.support.library import layers
from tests.support.models import assert_same_weights, quiet
from tests.support.references import functional
from tests.support.series import (
    Cut,
    fit_in_keras,
    forecaster,
    last_of_each_series,
    sales,
    spans,
)

BOTH = ["sales", "price"]
WINDOW = {"by": ["store"], "order": "day", "length": 5, "horizon": 3}
TABLE = sales()


def long_frame(spark, table=TABLE):
    """In no order, with each row's label in the table's index as `row`."""
    shuffled = table.assign(row=table.index).sample(frac=1, random_state=0)
    return spark.createDataFrame(shuffled.to_dict("records"))


def estimator(model=None, window=WINDOW, **params):
    options = {"feature_cols": BOTH, "label_cols": ["sales"], "batch_size": 8, "epochs": 2}
    return quiet(model or forecaster(), window=window, **options | params)


def batch(cut):
    return cut.x(*BOTH), cut.y("sales")


def assert_fitted_as(model, weights, history):
    assert_same_weights(model.keras_model.get_weights(), weights)
    assert model.history == {name: pytest.approx(each, 1e-5) for name, each in history.items()}


def forecasts_of(scored, name="prediction"):
    rows = scored.select("row", name).collect()
    assert len(rows) == len(dict(rows))
    return dict(rows)


def by_hand(network, table=TABLE, **window):
    rows = spans(table, 5, **window)
    windows = table[BOTH].to_numpy("f")[rows]
    pairs = zip(rows[:, -1], np.asarray(network(windows)), strict=True)
    return dict.fromkeys(table.index) | {
        row: pytest.approx(each.tolist(), abs=1e-5)
        for row, each in pairs
        if np.isfinite(each).all()
    }


@pytest.fixture
def small_parts(set_conf):
    """Series then cross the ends of partitions and of batches."""
    set_conf("spark.sql.adaptive.coalescePartitions.enabled", "false")
    set_conf("spark.sql.execution.arrow.maxRecordsPerBatch", "3")


@pytest.mark.usefixtures("small_parts", "worker_here")
def test_a_pipeline_across_summer_time_trains_forecasts_and_is_saved(spark, set_conf, tmp_path):
    set_conf("spark.sql.session.timeZone", "Europe/Berlin")
    midnight = "timestamp(date_add(date'2024-03-20', int(day))) `local.midnight`"
    dated = SQLTransformer(statement=f"SELECT *, {midnight} FROM __THIS__")
    window = WINDOW | {"order": "local.midnight", "every": "1 day"}
    network = forecaster(first=[layers.Normalization()])
    last = estimator(network, window, adapt=True, validation_split=0.25)
    training, validation = Cut.of(TABLE, 5, 3, every=1).split(last_of_each_series(TABLE, 0.25))
    frame = long_frame(spark)

    Pipeline(stages=[dated, last]).fit(frame).save(str(tmp_path / "saved"))
    loaded = PipelineModel.load(str(tmp_path / "saved"))
    model, scored = loaded.stages[-1], loaded.transform(frame)

    network.layers[0].adapt(training.x(*BOTH))
    assert_fitted_as(model, *fit_in_keras(network, batch, training, validation))
    assert scored.columns == [*frame.columns, "local.midnight", "prediction"]
    assert forecasts_of(scored) == by_hand(network, every=1)
    loss = network.evaluate(*batch(Cut.of(TABLE, 5, 3, every=1)), verbose=0)
    assert model.evaluate(dated.transform(frame))["loss"] == pytest.approx(loss, 1e-5)


@pytest.mark.parametrize("every", [None, 1])
def test_later_steps_of_a_query_leave_each_row_its_history(spark, set_conf, monkeypatch, every):
    set_conf("spark.sql.execution.arrow.maxRecordsPerBatch", "4")
    monkeypatch.setattr(forecasts, "_PIECE_ROWS", 7)
    monkeypatch.setattr(forecasts, "_PIECE_WINDOWS", 1)
    table = TABLE.assign(day=TABLE["day"] - 15, price=TABLE["price"].mask(TABLE.index == 9))
    network, frame = forecaster(), long_frame(spark, table)
    window = WINDOW | {"every": every}
    model = KerasModel(model=network, feature_cols=BOTH, window=window, missing="skip")

    scored, expected = model.transform(frame), by_hand(network, table, every=every)

    assert forecasts_of(scored.orderBy("weight")) == expected
    some = {row: each for row, each in expected.items() if row % 3 == 0}
    assert forecasts_of(scored.where("row % 3 = 0")) == some
    assert forecasts_of(scored.join(spark.range(0, 99, 3).toDF("row").hint("merge"), "row")) == some
    assert scored.count() == len(table)


@pytest.mark.usefixtures("worker_here")
def test_skip_leaves_out_the_windows_that_hold_a_missing_value(spark, caplog):
    table = TABLE.assign(
        price=TABLE["price"].mask(TABLE.index == 9), sales=TABLE["sales"].mask(TABLE.index == 40)
    )
    cut = Cut.of(table, 5, 3)
    whole = cut[np.isfinite(cut.x(*BOTH)).all(axis=(1, 2)) & np.isfinite(cut.y("sales")).all(1)]
    frame = long_frame(spark, table).replace(float("nan"), None, "price")

    model = estimator(missing="skip").fit(frame)

    assert_fitted_as(model, *fit_in_keras(forecaster(), batch, whole))
    assert f"Left out {len(cut) - len(whole)} windows" in caplog.text


def test_exports_and_mlflow_take_a_whole_window(spark, tmp_path, request):
    network, cut = forecaster(), Cut.of(TABLE, 5)[:4]
    model, expected = (
        KerasModel(model=network, feature_cols=BOTH, window=WINDOW),
        network(cut.x(*BOTH)),
    )
    model.export(tmp_path / "exported")
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/runs.db")
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))
    with mlflow.start_run(experiment_id=mlflow.create_experiment("a", (tmp_path / "a").as_uri())):
        served = mlflow.pyfunc.load_model(sparktf.mlflow.log_model(model).model_uri)
    windows = pd.DataFrame({name: cut.x(name).tolist() for name in BOTH})

    exported = tf.saved_model.load(str(tmp_path / "exported"))
    np.testing.assert_allclose(exported.serve(cut.x(*BOTH).astype("f")), expected, atol=1e-6)
    np.testing.assert_allclose(served.predict(windows)["prediction"].tolist(), expected, atol=1e-6)
    with pytest.raises(ValueError, match="Each cell of 'sales' must be a window of 5 values"):
        served.predict(windows.map(lambda each: each[:4]))
    with pytest.raises(SparkTFError, match="sees one row at a time"):
        model.register_udf("forecast")


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(
    ("changed", "params", "message"),
    [
        ({"day": "if(row = 7, 6, day)"}, {}, "same time: store='store 00', day=6"),
        ({"store": "if(row = 7, null, store)"}, {}, "'store' has a null.* store=null, day=7"),
        (
            {"store": "concat(row div 4, store)"},
            {},
            "takes 8 rows.* most that a series has is 4.* store='0store 00', day=0 has 4",
        ),
        ({}, {"validation_split": 0.05}, "leaves no window to validate on"),
        ({}, {"window": WINDOW | {"length": 6}}, r"give 6 steps.* Use Input\(\(6, 2\)\)"),
        ({}, {"label_cols": ["weather"]}, "text, which needs a horizon of 1"),
        ({}, {"window": WINDOW | {"order": "days"}}, "Did you mean 'day'"),
    ],
)
def test_what_cannot_make_windows_is_refused(spark, changed, params, message):
    frame = long_frame(spark)
    frame = frame.selectExpr(*(f"{changed.get(name, name)} {name}" for name in frame.columns))
    with pytest.raises(SparkTFError, match=message):
        estimator(**params).fit(frame)


@pytest.mark.usefixtures("no_workers")
def test_what_would_tear_series_apart_is_refused(spark):
    frame, model = (
        long_frame(spark),
        KerasModel(model=forecaster(), feature_cols=BOTH, window=WINDOW),
    )
    tuner = TrainValidationSplit(
        estimator=estimator(), estimatorParamMaps=[{}], evaluator=RegressionEvaluator()
    )
    with pytest.raises(SparkTFError, match="tuners cannot be used with `window`"):
        tuner.fit(frame)
    with pytest.raises(SparkTFError, match="which a stream does not keep"):
        model.transform(spark.readStream.format("rate").load())
    with pytest.raises(PythonException, match="same time: store="):
        model.transform(frame.union(frame)).collect()
    if compat.version(spark) >= (4, 0):
        folded = frame.selectExpr("collate(store, 'UTF8_LCASE') store", "day", *BOTH)
        for call in (estimator().fit, model.transform):
            with pytest.raises(SparkTFError, match="has the collation UTF8_LCASE"):
                call(folded)


@pytest.mark.full
def test_real_workers_on_parquet_with_a_separate_validation_set(spark, tmp_path):
    later = sales((12, 9), seed=1)
    long_frame(spark).write.parquet(str(tmp_path / "rows"))

    model = estimator(num_workers=2, validation_data=long_frame(spark, later)).fit_on_parquet(
        tmp_path / "rows"
    )

    cuts = Cut.of(TABLE, 5, 3), Cut.of(later, 5, 3)
    assert_fitted_as(model, *fit_in_keras(forecaster(), batch, *cuts))


@pytest.mark.full
@pytest.mark.usefixtures("worker_here")
def test_the_next_word_with_adapted_lookups_and_balanced_classes(spark):
    def build(**vocabulary):
        def network(words):
            ids = layers.StringLookup(**vocabulary)(words)
            return layers.Dense(3, "softmax")(layers.Flatten()(layers.Embedding(4, 2)(ids)))

        return functional(network, (5,), "string", loss="sparse_categorical_crossentropy")

    def words(cut):
        return cut.x("weather"), np.searchsorted(classes, cut.y("weather")[:, 0])

    classes, cut = ["fog", "rain", "sun"], Cut.of(TABLE, 5)
    window = {"by": ["country", "store"], "order": "on", "length": 5}
    dates = [date(2024, 1, 1) + timedelta(days=each) for each in TABLE["day"]]
    frame = long_frame(spark, TABLE.assign(on=dates, country=1))
    options = {"feature_cols": ["weather"], "label_cols": ["weather"], "class_weight": "balanced"}

    model = estimator(build(), window, adapt=True, **options).fit(frame)

    network = build(vocabulary=pd.Series(cut.x("weather").ravel()).value_counts().index.tolist())
    weights = dict(enumerate(len(cut) / 3 / np.bincount(words(cut)[1])))
    assert_fitted_as(model, *fit_in_keras(network, words, cut, class_weight=weights))
    all_windows = Cut.of(TABLE, 5, 0)
    best = np.argmax(network(tf.constant(all_windows.x("weather"))), axis=1)
    expected = dict(zip(all_windows.past[:, -1], np.take(classes, best), strict=True))
    found = forecasts_of(model.transform(frame), "predictedLabel")
    assert found == dict.fromkeys(TABLE.index) | expected


@pytest.mark.full
@pytest.mark.usefixtures("worker_here")
def test_vectors_and_training_on(spark):
    frame = VectorAssembler(inputCols=BOTH, outputCol="both").transform(long_frame(spark))

    first = estimator(feature_cols=["both"], epochs=1).fit(frame)
    model = quiet(first, batch_size=8).fit(frame)

    network = forecaster()
    weights, _ = fit_in_keras(network, batch, Cut.of(TABLE, 5, 3))
    assert_same_weights(model.keras_model.get_weights(), weights)
    assert forecasts_of(model.transform(frame)) == by_hand(network)


@pytest.mark.full
@pytest.mark.usefixtures("worker_here")
def test_windows_on_which_preprocess_fails_are_skipped(spark):
    def parse(columns):
        return tf.stack([tf.strings.to_number(columns[name]) for name in ("a", "b")], -1)

    table = TABLE.assign(a=TABLE["sales"].astype(str), b=TABLE["price"].astype(str))
    table.loc[9, "b"] = "dear"
    frame, cut, network = long_frame(spark, table), Cut.of(table, 5, 3), forecaster()
    options = {"feature_cols": ["a", "b"], "preprocess": parse, "missing": "skip"}

    model = estimator(**options).fit(frame)

    assert_fitted_as(model, *fit_in_keras(network, batch, cut[(cut.past != 9).all(axis=1)]))
    expected = by_hand(network) | dict.fromkeys(range(9, 14))
    assert forecasts_of(model.transform(frame)) == expected
    wrapped = KerasModel(model=network, window=WINDOW, **options)
    assert forecasts_of(wrapped.transform(frame)) == expected
