"""`fit_on_parquet` on what pandas, Polars, DuckDB and the table formats write."""

import datetime
import re

import deltalake
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from sparktf import SparkTFError
from sparktf.engine.planning import FitPlanner
from tests.support.models import assert_same_weights, dense, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")

ROWS = table(20)
FEATURES, LABELS = ROWS["features"], ROWS["label"]


def rows(part=slice(None), **more):
    return pa.table({"features": FEATURES[part].tolist(), "label": LABELS[part], **more})


@pytest.fixture
def rows_read(spark, monkeypatch):
    """Gives the columns that a fit's workers would read, and trains nothing."""

    class Planned(Exception):
        pass

    def stop(fit, data, *others):
        stored = data.training
        batches = [each for part in range(len(stored.parts)) for each in stored.read_part(part)]
        raise Planned({n: [x for each in batches for x in each[n].to_pylist()] for n in batches[0]})

    def read(paths, model=None, **params):
        with pytest.raises(Planned) as planned:
            quiet(model or dense(), **params).fit_on_parquet(paths)
        return planned.value.args[0]

    monkeypatch.setattr(FitPlanner, "plan", stop)
    return read


def assert_rows(found, part=slice(None)):
    assert sorted(zip(found["features"], found["label"], strict=True)) == sorted(
        zip(FEATURES[part].tolist(), LABELS[part].tolist(), strict=True)
    )


def test_a_list_of_files_from_four_writers_trains_as_keras_does(spark, tmp_path):
    """Each has columns that Spark refuses, and that the fit does not use."""
    files = [tmp_path / f"{name}.parquet" for name in ("pandas", "polars", "duckdb", "arrow")]
    moment = pd.Timestamp("2020-01-01 00:00:00.000000001")
    unused = {"at": moment, "half": np.ones(5, "float16"), "time": datetime.time(1)}
    pd.DataFrame({"features": list(FEATURES[:5]), "label": LABELS[:5], **unused}).to_parquet(
        files[0]
    )
    polars = pl.DataFrame({"features": FEATURES[5:10], "label": LABELS[5:10].astype(bool)})
    polars.with_columns(time=datetime.time(1)).write_parquet(files[1])
    duckdb.from_arrow(rows(slice(10, 15))).select(
        "features, label::TINYINT AS label, uuid() AS id, INTERVAL 1 DAY AS took"
    ).write_parquet(str(files[2]))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(FEATURES[15:])
    pq.write_table(pa.table({"features": tensors, "label": LABELS[15:]}), files[3])
    (tmp_path / "empty.parquet").touch()

    model = quiet(dense(), batch_size=3).fit_on_parquet([*files, tmp_path / "empty.parquet"])

    reference = dense()
    reference.fit(FEATURES, LABELS, batch_size=3, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())


def test_a_column_or_a_list_of_nothing_but_nulls_is_missing(rows_read, tmp_path):
    rows().to_pandas().to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"features": [[1.0] * 4], "label": [None]}).to_parquet(tmp_path / "b.parquet")
    pd.DataFrame({"features": [[None] * 4], "label": [1.0]}).to_parquet(tmp_path / "c.parquet")
    (tmp_path / "empty.parquet").touch()
    with pytest.raises(SparkTFError, match='missing="skip"'):
        rows_read(tmp_path)
    assert_rows(rows_read(tmp_path, missing="skip"))


def test_a_timedelta_is_the_number_that_spark_reads(spark, rows_read, tmp_path):
    pd.DataFrame({"took": pd.to_timedelta([1, 2], "s"), "label": 1.0}).to_parquet(tmp_path / "a")
    expected = [row.took for row in spark.read.parquet(str(tmp_path)).collect()]
    assert rows_read(tmp_path, dense(inputs=1), feature_cols=["took"])["took"] == expected


def test_a_used_time_of_day_is_refused_by_name(rows_read, tmp_path):
    pd.DataFrame({"at": pd.to_datetime([1, 2]).time, "label": 1.0}).to_parquet(tmp_path / "a")
    with pytest.raises(SparkTFError, match=r"Column 'at' has type time64\[us\].*as a number"):
        rows_read(tmp_path, dense(inputs=1), feature_cols=["at"])


def cut_short(file):
    pq.write_table(rows(), file)
    file.write_bytes(file.read_bytes()[:-20])


def overwritten_within(file):
    pq.write_table(rows(), file)
    file.write_bytes(b"PAR1" + b"\xff" * 200 + file.read_bytes()[204:])


def with_text_labels(file):
    pq.write_table(rows().set_column(1, "label", pa.array(["yes"] * 20)), file)


def notes(file):
    file.write_text("Exported on Monday.")


@pytest.mark.parametrize("write", [cut_short, overwritten_within, with_text_labels, notes])
def test_the_file_at_fault_is_named_and_the_rest_train(rows_read, tmp_path, write):
    pq.write_table(rows(), tmp_path / "a.parquet")
    write(tmp_path / "b")
    with pytest.raises(SparkTFError, match=re.escape(str(tmp_path / "b"))) as caught:
        rows_read(tmp_path)
    assert "Traceback" not in str(caught.value)
    assert_rows(rows_read(tmp_path / "*.parquet"))


def test_a_delta_table_is_taken_only_while_its_files_are_its_rows(rows_read, tmp_path):
    deltalake.write_deltalake(tmp_path, rows(slice(10)), partition_by="label")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    deltalake.write_deltalake(tmp_path, rows(slice(10, 20)), mode="append")
    assert len(rows_read(tmp_path)["label"]) == 20

    deltalake.write_deltalake(tmp_path, rows(slice(10)), mode="overwrite")
    advice = f'is a Delta table.*fit\\(spark.read.format\\("delta"\\).load\\("{tmp_path}"\\)\\)'
    for path in (tmp_path, tmp_path / "*", next(tmp_path.glob("label=1*"))):
        with pytest.raises(SparkTFError, match=advice):
            rows_read(path)

    deltalake.DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert len(rows_read(tmp_path)["label"]) == 10


def test_an_iceberg_table_with_deleted_rows_is_refused(rows_read, tmp_path):
    catalog = SqlCatalog("own", uri="sqlite://", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("space")
    iceberg = catalog.create_table("space.rows", rows().schema)
    iceberg.append(rows())
    root = iceberg.location()
    assert_rows(rows_read(f"{root}/data"))
    iceberg.delete("label == 1")
    for path in (root, f"{root}/data"):
        with pytest.raises(SparkTFError, match=r'is an Iceberg table.*format\("iceberg"\)'):
            rows_read(path)


def test_a_hudi_table_is_refused(rows_read, tmp_path):
    """Hudi has no writer in Python, so this has only the folder that marks one."""
    (tmp_path / ".hoodie").mkdir()
    pq.write_to_dataset(rows(), tmp_path, partition_cols=["label"])
    with pytest.raises(SparkTFError, match=r'is a Hudi table.*format\("hudi"\)'):
        rows_read(tmp_path)


def test_a_streaming_sink_gives_its_committed_rows(spark, rows_read, tmp_path):
    source, sink = tmp_path / "source", tmp_path / "sink"
    pq.write_to_dataset(rows(), source)
    stream = spark.readStream.schema("features array<double>, label float").parquet(str(source))
    writer = stream.writeStream.option("checkpointLocation", str(tmp_path / "progress"))
    assert writer.trigger(availableNow=True).start(str(sink), "parquet").awaitTermination(60)
    pq.write_table(rows(), sink / "part-uncommitted.parquet")
    assert_rows(rows_read(sink))
    with pytest.raises(SparkTFError, match="is a streaming query's output"):
        rows_read(sink / "*.parquet")
