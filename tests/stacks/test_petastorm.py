"""The real Petastorm, in the environment where it works."""

import keras
import numpy as np
import pytest
from petastorm.codecs import CompressedImageCodec, NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.ml.functions import array_to_vector
from pyspark.sql.types import FloatType

from sparktf import SparkTFError
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table

ROWS = table(50)
OPTIONS = {"reader": "petastorm", "batch_size": 12, "epochs": 2}


def test_staged_arrays_and_vectors_train_as_in_one_process(spark):
    frame, reference = frame_of(spark, ROWS, 3), dense()
    vectors = frame.withColumn("features", array_to_vector("features"))
    reference.fit(ROWS["features"], ROWS["label"], 12, 2, shuffle=False, verbose=0)
    for rows, workers in ((frame, 2), (vectors, 1)):
        model = quiet(dense(), num_workers=workers, **OPTIONS).fit(rows)
        assert_same_weights(model.keras_model.get_weights(), reference.get_weights())


@pytest.mark.usefixtures("no_workers")
def test_windows_are_refused(spark):
    frame = spark.range(20).selectExpr("id day", "float(id) features", "float(id) label")
    window = {"order": "day", "length": 4, "horizon": 1}
    with pytest.raises(SparkTFError, match=r'With `window`.* Use reader="arrow"'):
        quiet(dense(), window=window, **OPTIONS).fit(frame)


def test_a_unischema_data_set_is_decoded_and_each_row_used_once(spark, tmp_path):
    fields = [
        UnischemaField("image", np.uint8, (2, 2, 3), CompressedImageCodec("png"), False),
        UnischemaField("array", np.float32, (50,), NdarrayCodec(), False),
        UnischemaField("label", np.float32, (), ScalarCodec(FloatType()), False),
    ]
    schema, url = Unischema("Rows", fields), f"file://{tmp_path}/rows"
    images = np.random.default_rng(0).integers(0, 255, (50, 2, 2, 3), "uint8")
    ids = np.eye(50, dtype="float32")
    cells = [{"image": images[at], "array": ids[at], "label": np.float32(at)} for at in range(50)]
    with materialize_dataset(spark, url, schema, 1):
        rows = spark.sparkContext.parallelize(
            [dict_to_spark_row(schema, each) for each in cells], 3
        )
        spark.createDataFrame(rows, schema.as_spark_schema()).write.parquet(url)

    # Under this loss, each visit to a row lowers that row's own weight by its image's mean.
    image, array = keras.Input((2, 2, 3)), keras.Input((50,))
    own = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")(array)
    network = keras.Model([image, array], own * keras.ops.mean(image, (1, 2, 3))[:, None])
    network.compile(keras.optimizers.SGD(10.0), lambda label, output: output)
    options = OPTIONS | {"batch_size": 10, "num_workers": 2, "shuffle": True}
    spark.conf.set("spark.sparktf.cacheSize", "8k")
    try:
        model = quiet(network, feature_cols=["image", "array"], **options).fit_on_parquet(url)
    finally:
        spark.conf.unset("spark.sparktf.cacheSize")
    visits = -model.keras_model.get_weights()[0][:, 0] / images.mean(axis=(1, 2, 3))
    np.testing.assert_allclose(visits, 2, rtol=1e-4)
