"""`transform` beside Spark's `predict_batch_udf`."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import workloads
from clocks import rows_per_second, timed


def decode(pngs):
    import tensorflow as tf

    def one(png):
        return tf.ensure_shape(tf.io.decode_png(png, channels=1), (28, 28, 1))

    return tf.cast(tf.map_fn(one, pngs, fn_output_signature=tf.uint8), tf.float32) / 255


def png_frame(spark, rows):
    import tensorflow as tf

    pixels = (workloads.arrays("lenet", rows)[0] * 255).astype("uint8")
    pngs = [(each,) for each in tf.io.encode_png(pixels).numpy()]
    frame = spark.createDataFrame(pngs, "features binary").repartition(2)
    frame.cache().count()
    return frame


def with_sparktf(network, frame, kind):
    from sparktf import KerasModel

    preprocess = (lambda columns: decode(columns["features"])) if kind == "images" else None
    return KerasModel(model=network, preprocess=preprocess).transform(frame)


def with_sparks_udf(file, frame, kind):
    """With one thread, in one graph, and in the batches that suit each model best."""
    from pyspark.ml.functions import predict_batch_udf, vector_to_array
    from pyspark.sql.types import FloatType

    def make_predict():
        os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
        import keras
        import tensorflow as tf

        network = keras.saving.load_model(file, compile=False)

        @tf.function(reduce_retracing=True)
        def predict(rows):
            return tf.reduce_max(network(decode(rows) if kind == "images" else rows), 1)

        return lambda rows: predict(rows).numpy()

    options = {"batch_size": 4096, "input_tensor_shapes": [[64]]}
    options = {"batch_size": 64} if kind == "images" else options
    udf = predict_batch_udf(make_predict, return_type=FloatType(), **options)
    features = vector_to_array("features", "float32") if kind == "vectors" else "features"
    return frame.withColumn("prediction", udf(features))


def with_no_model(frame, kind):
    """What Spark itself takes to bring the rows to Python, and a number back."""
    from pyspark.sql import functions as F

    def zeros(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return (pa.array(np.zeros(len(batch), "float32")) for batch in batches)

    features = F.unwrap_udt("features")["values"] if kind == "vectors" else "features"
    return frame.withColumn("prediction", F.arrow_udf(zeros, "float")(features))


def contenders(kind, workload, rows, folder):
    """Each makes its DataFrame of predictions."""
    import cloudpickle
    import keras
    import scoring as this_module
    from pyspark import cloudpickle as sparks_cloudpickle

    cloudpickle.register_pickle_by_value(this_module)
    sparks_cloudpickle.register_pickle_by_value(this_module)
    spark = workloads.session()
    if kind == "images":
        frame = png_frame(spark, rows)
    else:
        frame = workloads.cached_frame(spark, workload, rows, folder, vectors=kind == "vectors")
    network, file = workloads.model(keras, workload), f"{folder}/_model.keras"
    network.save(file)
    return {
        "sparktf": partial(with_sparktf, network, frame, kind),
        "predict_batch_udf": partial(with_sparks_udf, file, frame, kind),
        "no_model": partial(with_no_model, frame, kind),
    }


def add_up(scored):
    return scored.selectExpr("sum(prediction)").collect()


def warm(kind, workload, rows, rounds, folder):
    made = contenders(kind, workload, rows, folder)
    actions = {name: partial(add_up, score()) for name, score in made.items()}
    return rows_per_second(actions, rows, rounds)


def first_call(name, workload, rows, rounds, folder):
    """In a new session, whose Python workers have not started."""
    score = contenders("arrays", workload, rows, folder)[name]
    return {"seconds": timed(lambda: add_up(score()))[0]}


CONTENDERS = {kind: partial(warm, kind) for kind in ("arrays", "vectors", "images")}
CONTENDERS["first_transform"] = partial(first_call, "sparktf")
CONTENDERS["first_udf"] = partial(first_call, "predict_batch_udf")
