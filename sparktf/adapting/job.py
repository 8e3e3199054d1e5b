"""One Spark job that finds the states of several layers. Only those reach the driver."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparktf._spark.tasks import SparkAction, mapped
from sparktf.adapting.summaries import SCHEMA, Summary
from sparktf.columns import arrays
from sparktf.inference.passes import BatchFunction, TablePass, groups

_SQL_SCHEMA = "key binary, count long, documents long, layer int"
_HELD_PIECES = 64


def find_states(
    spark: SparkSession, rows: TablePass, function: BatchFunction, summaries: Sequence[Summary]
) -> list[dict[str, Any]]:
    """Runs the job, and returns the state of each layer, in the order of `summaries`.

    For each layer, and for each call of it, `function` gives what `inputs.observed` does.
    """
    pieces = mapped(rows.tasks(spark), partial(_summarise, rows, function, summaries), _SQL_SCHEMA)
    totals = [F.sum(name).alias(name) for name in ("count", "documents")]
    sums = pieces.groupBy("layer", "key").agg(*totals)
    # In one order, so that the same pieces round in the same way.
    by_layer = sums.repartition("layer").sortWithinPartitions("layer", "key")
    found = SparkAction(by_layer, partial(_states, summaries), "sparktf: adapting layers").result()
    states = {layer: state for each in found for layer, state in each.items()}
    return [states[layer] for layer in range(len(summaries))]


def _summarise(
    rows: TablePass,
    function: BatchFunction,
    summaries: Sequence[Summary],
    tasks: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    held: defaultdict[int, list[Any]] = defaultdict(list)

    def release(layer: int) -> list[pa.RecordBatch]:
        table = summaries[layer].rows(held.pop(layer))
        return table.append_column("layer", pa.repeat(np.int32(layer), len(table))).to_batches()

    for _, columns in rows.read(tasks):
        for places in groups(function.signature, columns):
            for layer, calls in enumerate(function(arrays.take(columns, places))):
                for tensors in calls:
                    observed = [np.asarray(each) for each in tensors]
                    held[layer].append(summaries[layer].of_batch(observed))
                if len(held[layer]) >= _HELD_PIECES:
                    yield from release(layer)
    for layer in list(held):
        yield from release(layer)


def _states(summaries: Sequence[Summary], sums: Iterator[pa.RecordBatch]) -> dict[int, Any]:
    runs = (
        (layer, batch.filter(pc.equal(batch["layer"], layer)))
        for batch in sums
        for layer in batch["layer"].unique().to_pylist()
    )
    return {
        layer: summaries[layer].state(pa.table(each).select(SCHEMA.names) for _, each in batches)
        for layer, batches in groupby(runs, key=lambda run: run[0])
    }
