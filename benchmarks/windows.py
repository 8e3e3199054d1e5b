"""The Param `window` beside windows that Spark builds: `windows.py SUITE [ROWS [ROUNDS]]`.

The suites are `fit`, `transform` and `memory`.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import memory
import workloads

LENGTH, HORIZON, SERIES_ROWS = 168, 24, 2000
WINDOW = {"by": ["meter"], "order": "hour", "every": "1 hour", "length": LENGTH, "horizon": HORIZON}
COLUMNS = {"feature_cols": ["load"], "label_cols": ["load"], "window": WINDOW}
TRAINING = {"batch_size": 512, "num_workers": 2, "verbose": 0, "seed": 0}


def long_table(spark, folder, rows, series_rows=SERIES_ROWS):
    """Writes hourly series as Parquet, in their order, in which they take the least room."""
    spark.range(0, rows, 1, 2).selectExpr(
        f"concat('meter ', id div {series_rows}) meter",
        f"timestamp_seconds(1700000000 + id % {series_rows} * 3600) hour",
        f"float(sin(id % {series_rows} * pi() / 12) + randn(0) / 4) load",
    ).write.option("compression", "zstd").parquet(f"file:{folder}/table")
    return spark.read.parquet(f"file:{folder}/table")


def network():
    import keras

    keras.utils.set_random_seed(0)
    parts = [keras.Input((LENGTH,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(HORIZON)]
    model = keras.Sequential(parts)
    model.compile("adam", "mse")
    return model


def by_frames(table, horizon):
    """Builds windows in the usual way, with `collect_list` over a sliding frame."""
    frame = f"ROWS BETWEEN {LENGTH - 1} PRECEDING AND {horizon} FOLLOWING"
    span = f"collect_list(load) OVER (PARTITION BY meter ORDER BY hour {frame})"
    spans = table.selectExpr(f"{span} span").where(f"size(span) = {LENGTH + horizon}")
    if not horizon:
        return spans.toDF("features")
    return spans.selectExpr(
        f"slice(span, 1, {LENGTH}) features", f"slice(span, {LENGTH + 1}, {horizon}) label"
    )


def by_slices(table, horizon):
    """Collects each series once and slices that, which is quicker where a series fits a row."""
    from pyspark.sql import functions as F

    whole = F.expr("sort_array(collect_list(struct(hour, load))).load").alias("whole")
    starts = f"explode(sequence(1, size(whole) - {LENGTH + horizon - 1})) start"
    label = [f"slice(whole, start + {LENGTH}, {horizon}) label"] if horizon else []
    series = table.groupBy("meter").agg(whole).selectExpr("whole", starts)
    return series.selectExpr(f"slice(whole, start, {LENGTH}) features", *label)


def megabytes(folder):
    return sum(each.stat().st_size for each in Path(folder).rglob("*.parquet")) / 1e6


def fitted(frame, folder, **params):
    from sparktf import KerasEstimator

    staged = []
    estimator = KerasEstimator(model=network(), store=f"{folder}/store", **TRAINING, **params)
    estimator.setParams(on_epoch=lambda *_: staged.append(megabytes(f"{folder}/store")))
    return {"loss": estimator.fit(frame).history["loss"][0], "staged_mb": staged[0]}


def scored(model, frame):
    totals = model.transform(frame).selectExpr("count(prediction) rows", "sum(prediction[0]) total")
    return totals.first().asDict()


def fits(folder):
    return {
        "window": lambda table: fitted(table, folder, **COLUMNS),
        "slices": lambda table: fitted(by_slices(table, HORIZON), folder),
        "frames": lambda table: fitted(by_frames(table, HORIZON), folder),
    }


def transforms(folder):
    from sparktf import KerasModel

    plain = KerasModel(model=network())
    return {
        "window": partial(scored, KerasModel(model=network(), **COLUMNS)),
        "slices": lambda table: scored(plain, by_slices(table, 0)),
        "frames": lambda table: scored(plain, by_frames(table, 0)),
    }


def compare(contenders, folder, rows, rounds):
    spark = workloads.session(**{"spark.sql.shuffle.partitions": "2"})
    table = long_table(spark, folder, rows)
    print(f"The table has {megabytes(folder):.2f} MB")
    contenders["window"](table.where("meter LIKE '%0'"))  # starts the Python workers, for all
    for _ in range(rounds):
        for name, run in contenders.items():
            began = time.perf_counter()
            found = run(table)
            print(f"{name}: {time.perf_counter() - began:.1f} s {found}", flush=True)


def one_job(folder, rows, series_rows):
    """Fits and transforms, for `memory.measure`."""
    from sparktf import KerasEstimator

    table = long_table(workloads.session(), folder, rows, series_rows)
    began = time.perf_counter()
    model = KerasEstimator(model=network(), **TRAINING, **COLUMNS).fit(table)
    trained = time.perf_counter()
    found = scored(model, table)
    return {"fit": trained - began, "transform": time.perf_counter() - trained, **found}


def main(folder, suite, rows=2_000_000, more=3):
    if suite == "memory":
        for count, series_rows in (rows, SERIES_ROWS), (10 * rows, 10 * rows):
            found = memory.measure(__file__, "--one", count, series_rows)
            print(f"{count:,} rows in series of {series_rows:,}: {found}", flush=True)
    elif suite == "--one":
        print(json.dumps(one_job(folder, rows, more)))
    else:
        compare({"fit": fits, "transform": transforms}[suite](folder), folder, rows, more)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, sys.argv[1], *map(int, sys.argv[2:]))
