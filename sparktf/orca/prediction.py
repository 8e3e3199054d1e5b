"""`Estimator.predict`: on the executors for a Spark DataFrame, and at the driver otherwise."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from pyspark.ml.functions import array_to_vector

from sparktf.backends.tensorflow.signature import tensors
from sparktf.columns import in_memory, spark_columns
from sparktf.columns.arrays import row_count
from sparktf.columns.in_memory import Named, Roles
from sparktf.columns.missing import MissingRule
from sparktf.errors import SparkTFError
from sparktf.inference.transform import Transform
from sparktf.model.signature import Signature, structures
from sparktf.orca import inputs
from sparktf.orca.held_model import HeldModel

_COLUMN = "prediction"


def on_spark(held: HeldModel, frame: Any, roles: Roles) -> Any:
    """Adds predictions to a Spark DataFrame.

    As in Orca, an output that is one row of numbers becomes a Vector.
    """
    trained = held.as_trained(roles.feature_cols)
    result = Transform(feature_cols=roles.feature_cols, task="raw").apply(trained, frame)
    added = result.columns[len(frame.columns) :]
    for name, output in zip(added, trained.signature.outputs, strict=True):
        if len(output.shape) == 1 and output.dtype != "string":
            result = result.withColumn(name, array_to_vector(result[spark_columns.quoted(name)]))
    return result


def on_shard(held: HeldModel, shard: Any, given: Roles | None, batch_size: int) -> Any:
    """Predicts on one shard at the driver.

    A DataFrame or a dict comes back with "prediction" added, and anything else as an array.
    """
    named, roles = inputs.read_shard(shard, given)
    signature = held.signature_for(roles.feature_cols)
    result = _predict(held, signature, [named], batch_size)
    if isinstance(shard, Mapping):
        return {**shard, _COLUMN: result}
    if not isinstance(shard, pd.DataFrame):
        return result
    flat = tensors.flat_outputs(signature, result)
    names = [f"{_COLUMN}_{each.name}" for each in signature.outputs] if len(flat) > 1 else [_COLUMN]
    return shard.assign(**{name: list(values) for name, values in zip(names, flat, strict=True)})


def on_dataset(held: HeldModel, dataset: tf.data.Dataset, batch_size: int) -> Any:
    elements = dataset.as_numpy_iterator()
    first, roles = in_memory.name_parts(next(elements))
    signature = held.signature_for(roles.feature_cols)
    rest = (in_memory.name_parts(element)[0] for element in elements)
    return _predict(held, signature, chain([first], rest), batch_size)


def _predict(held: HeldModel, signature: Signature, shards: Iterable[Named], size: int) -> Any:
    if signature.unservable:
        raise SparkTFError(f"This model cannot predict. {signature.unservable}")
    used = {name for feed in signature.features for name in feed.columns}
    rule, results = MissingRule.of("error", {}), []
    for shard in shards:
        features = {name: shard[name] for name in used}
        for start in range(0, row_count(features), size):
            batch = in_memory.to_columns(features, start, start + size)
            rule.enforce(rule.inspect(batch)[1])
            types = {name: in_memory.column_type(name, array) for name, array in batch.items()}
            for feed in signature.features:
                feed.check_types(types)
            results.append(held.model.predict_on_batch(tensors.converted(signature, batch)))
    if not results:
        shapes = [(0, *(n or 0 for n in each.shape)) for each in signature.outputs]
        empty = [np.empty(shape, np.float32) for shape in shapes]
        return structures.arrange(
            signature.output_form, [each.name for each in signature.outputs], empty
        )
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *results)
