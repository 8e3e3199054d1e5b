"""`fit_on_parquet` reads what `spark.read.parquet` reads."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.functions import array_to_vector

from sparktf import SparkTFError
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table

pytestmark = pytest.mark.usefixtures("worker_here")

ROWS = table(30)


def vectors(spark, path):
    frame = frame_of(spark, ROWS, 3).withColumn("features", array_to_vector("features"))
    frame.write.parquet(path, compression="gzip")


def partitioned(spark, path):
    frame_of(spark, ROWS).write.partitionBy("label").parquet(path)


def large_lists(spark, path):
    features = pa.array(ROWS["features"].tolist(), pa.large_list(pa.float32()))
    found = pa.table({"Features": features, "label": ROWS["label"]})
    pq.write_to_dataset(found, path, compression="zstd", max_rows_per_group=7)


@pytest.fixture(scope="module")
def expected():
    model = dense()
    model.fit(ROWS["features"], ROWS["label"], verbose=0)
    return model.get_weights()


@pytest.mark.parametrize(("write", "copied"), [(vectors, 0), (partitioned, 1), (large_lists, 0)])
def test_layouts(spark, tmp_path, caplog, expected, write, copied):
    path = tmp_path / "rows 100%"
    write(spark, str(path))
    before = sorted(path.rglob("*"))
    with caplog.at_level(logging.INFO, "sparktf"):
        model = quiet(dense()).fit_on_parquet(path)
    assert_same_weights(model.keras_model.get_weights(), expected)
    assert caplog.text.count("Staging a copy") == copied
    assert sorted(path.rglob("*")) == before


def test_rows_beyond_the_cache_are_streamed_in_order(spark, tmp_path):
    rows, reference = table(500), dense()
    frame_of(spark, rows, 1).write.parquet(str(tmp_path / "rows"))
    spark.conf.set("spark.sparktf.cacheSize", "8k")
    try:
        model = quiet(dense(), epochs=2).fit_on_parquet(tmp_path / "rows")
    finally:
        spark.conf.unset("spark.sparktf.cacheSize")
    reference.fit(rows["features"], rows["label"], epochs=2, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights())


def test_a_wrong_path_and_a_null_are_named(spark, tmp_path):
    with pytest.raises(SparkTFError, match="Spark cannot read Parquet at"):
        quiet(dense()).fit_on_parquet(tmp_path / "nothing")
    found = pa.table({"features": np.ones((2, 4)).tolist(), "label": [1.0, None]})
    pq.write_table(found, tmp_path / "one.parquet")
    with pytest.raises(SparkTFError, match="column 'label' in 1 row"):
        quiet(dense()).fit_on_parquet(tmp_path / "one.parquet")


def test_a_row_group_that_is_small_only_on_disk_is_staged(spark, tmp_path, caplog):
    found = pa.table({"features": np.zeros((4000, 4)).tolist(), "label": np.zeros(4000)})
    pq.write_table(found, tmp_path / "zeros.parquet")
    spark.conf.set("spark.sparktf.cacheSize", "64k")
    try:
        with caplog.at_level(logging.INFO, "sparktf"):
            quiet(dense(), batch_size=500).fit_on_parquet(tmp_path / "zeros.parquet")
    finally:
        spark.conf.unset("spark.sparktf.cacheSize")
    assert "too large to shuffle" in caplog.text
