"""The contenders that do not train. Each figure is in rows per second."""

import os
import statistics
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import workloads


def alternating(actions, rows, rounds):
    """After one round to warm up."""
    seconds = {name: [] for name in actions}
    for _ in range(rounds + 1):
        for name, action in actions.items():
            started = time.perf_counter()
            action()
            seconds[name].append(time.perf_counter() - started)
    return {name: rows / statistics.median(each[1:]) for name, each in seconds.items()}


def scoring(workload, rows, rounds, folder):
    import keras
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql import functions as F
    from pyspark.sql.types import FloatType

    from sparktf import KerasModel

    frame = workloads.cached_frame(workloads.session(), workload, rows, folder)
    network, file = workloads.model(keras, workload), f"{folder}/_model.keras"
    network.save(file)

    def make_predict():
        import keras

        return keras.saving.load_model(file).predict_on_batch

    def first_value(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return (pa.array(np.zeros(len(batch), "float32")) for batch in batches)

    options = {"return_type": FloatType(), "batch_size": 4096, "input_tensor_shapes": [[64]]}
    udfs = {
        "predict_batch_udf": predict_batch_udf(make_predict, **options),
        "no_model": F.arrow_udf(first_value, FloatType()),
    }
    frames = {name: frame.withColumn("prediction", udf("features")) for name, udf in udfs.items()}
    frames["sparktf"] = KerasModel(model=network).transform(frame)
    actions = {
        name: lambda scored=scored: scored.agg(F.sum("prediction")).collect()
        for name, scored in frames.items()
    }
    return alternating(actions, rows, rounds)


def reading(workload, rows, rounds, folder):
    """Each shuffles the rows from files in its own layout, on one thread, with nothing cached."""
    from petastorm import make_batch_reader
    from petastorm.tf_utils import make_petastorm_dataset

    from sparktf.batches.loading import Layout
    from sparktf.batches.reader import ReadingPlan
    from sparktf.columns.arrays import ColumnType, nest
    from sparktf.columns.feeds import Feed
    from sparktf.staging.selection import Selection
    from sparktf.staging.stager import Stager
    from sparktf.store.location import Location
    from sparktf.store.workspace import Workspace

    x, y = workloads.arrays(workload, rows)
    table = pa.table({"features": nest(x), "label": y})
    os.mkdir(f"{folder}/lists")
    plain = {"compression": "none", "use_dictionary": False, "row_group_size": 10_000}
    pq.write_table(table, f"{folder}/lists/0.parquet", **plain)
    selection = Selection(("features",), ("label",))
    types = {"features": ColumnType("float32", 1), "label": ColumnType("float32")}
    batches = ({name: each[name] for name in types} for each in table.to_batches(10_000))
    stager = Stager(Workspace.named(Location.parse(folder), "staged"))
    data = stager.stage_batches(batches, types, selection)
    feeds = [Feed("x", ("features",), "float32", (64,)), Feed("y", ("label",), "float32", ())]
    options = {"batch_size": 256, "workers": 1, "shuffle": True, "seed": 0}
    plan = ReadingPlan.of(data, Layout.of(feeds, data), 512 << 20, **options)

    def with_sparktf():
        reader, _ = plan.open(0, 1)
        assert sum(run.sizes.sum() for run in reader.read(reader.schedule.steps)) == rows

    url, shuffled = f"file://{folder}/lists", {"reader_pool_type": "dummy", "shuffle_rows": True}

    def in_row_groups():
        with make_batch_reader(url, **shuffled) as reader:
            assert sum(len(group.label) for group in reader) == rows

    def in_batches():
        with make_batch_reader(url, **shuffled) as reader:
            batches = make_petastorm_dataset(reader).rebatch(256).as_numpy_iterator()
            assert sum(len(batch.label) for batch in batches) == rows

    actions = {"sparktf": with_sparktf, "petastorm_groups": in_row_groups, "petastorm": in_batches}
    return alternating(actions, rows, rounds)


CONTENDERS = {"scoring": scoring, "reading": reading}
