"""`window` on Spark: from an unsorted long table to forecasts."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pyspark.errors import PythonException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import SQLTransformer, VectorAssembler
from pyspark.ml.tuning import TrainValidationSplit

from sparktf import KerasModel, SparkTFError
from sparktf._spark import compat
from sparktf.inference import forecasts
from tests.support.library import keras, layers
from tests.support.models import assert_same_weights, quiet
from tests.support.references import functional
from tests.support.series import (
    BOTH,
    TABLE,
    WINDOW,
    Cut,
    assert_fitted_as,
    batch,
    by_hand,
    estimator,
    fit_in_keras,
    forecaster,
    forecasts_of,
    last_of_each_series,
    long_frame,
    sales,
)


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


def test_the_next_of_many_items_is_predicted_for_a_few_rows_at_a_time(spark):
    def network(ids):
        hidden = layers.GlobalAveragePooling1D()(layers.Embedding(6, 3, mask_zero=True)(ids))
        return layers.Dense(100_000, "softmax")(hidden)

    ranker, cut = functional(network, (None,), "int32"), Cut.of(TABLE, 5, 0)
    options = {"task": "classification", "probability_col": "", "raw_prediction_col": ""}
    model = KerasModel(model=ranker, feature_cols=["item"], window=WINDOW, **options)

    found = forecasts_of(model.transform(long_frame(spark)))

    best = dict(zip(cut.past[:, -1], np.argmax(ranker(cut.x("item")), axis=1), strict=True))
    assert found == dict.fromkeys(TABLE.index) | best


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
        ({}, {"window": WINDOW | {"horizon": 1}}, r"give an example 1 label, but .* \(3,\)"),
        ({}, {"label_cols": ["weather"]}, "text, which needs a horizon of 1"),
        ({}, {"class_weight": {0: 2.0}}, "class_weight needs one class for each example"),
        ({}, {"window": WINDOW | {"order": "days"}}, "Did you mean 'day'"),
    ],
)
def test_what_cannot_make_windows_is_refused(spark, changed, params, message):
    frame = long_frame(spark)
    frame = frame.selectExpr(*(f"{changed.get(name, name)} {name}" for name in frame.columns))
    with pytest.raises(SparkTFError, match=message):
        estimator(**params).fit(frame)


@pytest.mark.usefixtures("worker_here")
def test_the_ways_out_of_a_tuner_and_of_a_stream(spark, tmp_path):
    frame, tuned = long_frame(spark), estimator(validation_split=0.25, num_workers=1)
    fitted = dict(tuned.fitMultiple(frame, [{tuned.epochs: 1}, {tuned.epochs: 2}]))
    first, second = (fitted[each].history["val_loss"] for each in (0, 1))
    assert len(second) == 2 and first == pytest.approx(second[:1])

    model, found = fitted[0], {}
    history, new = frame.where("day < 20"), frame.where("day >= 20")

    def forecast(rows, batch_id):
        found.update(forecasts_of(model.transform(rows.union(history)).where("day >= 20")))

    new.write.parquet(f"file:{tmp_path}/new")
    stream = spark.readStream.schema(frame.schema).parquet(f"file:{tmp_path}/new").writeStream
    stream = stream.option("checkpointLocation", f"file:{tmp_path}/progress")
    stream.foreachBatch(forecast).trigger(availableNow=True).start().awaitTermination()
    expected = forecasts_of(model.transform(frame).where("day >= 20"))
    assert expected and found == {row: pytest.approx(each) for row, each in expected.items()}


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


@pytest.mark.full
@pytest.mark.usefixtures("worker_here")
def test_a_million_short_series(spark):
    """Each series counts up from its own number, so a window across two would show in the loss."""
    columns = ["string(id div 4) user", "id % 4 step", "id div 4 % 97 + id % 4 value"]
    frame = spark.range(4_000_000).selectExpr(columns)
    network = keras.Sequential([keras.Input((3,)), layers.Dense(1)])
    network.set_weights([np.array([[-1], [1], [1]]), np.zeros(1)])
    network.compile(keras.optimizers.SGD(0.0), "mae")
    window = {"by": "user", "order": "step", "length": 3}
    options = {"feature_cols": ["value"], "label_cols": ["value"], "batch_size": 10_000}

    model = estimator(network, window, shuffle=True, **options).fit(frame)

    assert model.history["loss"] == [0, 0]
    counts = ["count(*)", "count(prediction)", "count_if(prediction = value + 1)"]
    assert tuple(model.transform(frame).selectExpr(counts).first()) == (4e6, 2e6, 2e6)


@pytest.mark.full
@pytest.mark.usefixtures("small_parts", "worker_here")
@pytest.mark.parametrize(
    ("order", "every"),
    [
        ("cast(day / 4 as decimal(9, 2))", 0.25),
        ("float(day / 10)", 0.1),
        ("add_months(date'1968-01-31', int(day))", "1 month"),
        ("timestampadd(MINUTE, int(15 * day), timestamp_ntz'2024-03-31 00:00:00')", "15 minutes"),
        ("9223372036854775000L + day", 1),
    ],
)
def test_times_keys_and_values_of_other_types(spark, order, every):
    table = TABLE.assign(price=TABLE["item"] % 2, sales=TABLE["sales"].astype(float).round(2))
    columns = ["row", "binary(store) `it's`", "true flag", f"{order} day"]
    columns += ["cast(sales as decimal(5, 2)) sales", "boolean(price) price"]
    frame, network = long_frame(spark, table).selectExpr(columns), forecaster()

    model = estimator(window=WINDOW | {"by": ["flag", "it's"], "every": every}).fit(frame)

    assert_fitted_as(model, *fit_in_keras(network, batch, Cut.of(table, 5, 3, every=1)))
    assert forecasts_of(model.transform(frame)) == by_hand(network, table, every=1)


@pytest.mark.full
@pytest.mark.usefixtures("worker_here")
def test_baskets_of_varying_size_and_kept_nulls(spark):
    def summed(columns):
        totals = tf.reduce_sum(tf.cast(columns["basket"], tf.float32), axis=2) / 10
        totals = totals.to_tensor(shape=[None, 5]) if hasattr(totals, "to_tensor") else totals
        price = tf.cast(columns["price"], tf.float32)
        return tf.stack([totals, tf.where(tf.math.is_nan(price), 0.0, price)], -1)

    table = TABLE.assign(basket=[list(range(1, each + 1)) for each in TABLE["item"]])
    frame = long_frame(spark, table.assign(price=table["price"].mask(table["item"] == 2)))
    options = {"feature_cols": ["basket", "price"], "label_cols": ["weight"], "missing": "keep"}

    model = estimator(preprocess=summed, **options).fit(frame.replace(float("nan"), None, "price"))

    table = table.assign(
        sales=table["basket"].map(sum) / 10, price=table["price"].mask(table["item"] == 2, 0)
    )
    network, cut = forecaster(), Cut.of(table, 5, 3)
    assert_fitted_as(model, *fit_in_keras(network, lambda x: (x.x(*BOTH), x.y("weight")), cut))
    assert forecasts_of(model.transform(frame)) == by_hand(network, table)
