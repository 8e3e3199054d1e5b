"""Sends functions of a model's columns to Spark's tasks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import udfs
from sparktf.backends.torch import arrays
from sparktf.backends.torch.arrays import Preprocess, Values
from sparktf.backends.torch.scoring.task_function import TaskFunction
from sparktf.backends.torch.snapshot import Snapshot
from sparktf.engine.request import Request
from sparktf.model.signature import Signature


def shared(
    spark: SparkSession, function: Callable[[Values], Any], signature: Signature
) -> TaskFunction:
    snapshot = Snapshot.of(function, "`preprocess` or the model")
    return TaskFunction(udfs.share_bytes(spark, snapshot.path.read_bytes()), signature)


def to_screen_with(
    spark: SparkSession, signature: Signature, preprocess: Preprocess | None, request: Request
) -> TaskFunction | None:
    """Gives `preprocess` as a task's function if it is to be tried on all rows first.

    Unless rows are to be skipped, that pass only gives a better error message, and is made only for
    a `preprocess` that decodes binary columns.
    """
    decodes = any(kind.origin == "binary" for feed in signature.features for kind in feed.types)
    if preprocess is None or not (decodes or request.missing == "skip"):
        return None
    return shared(spark, partial(arrays.preprocessed, signature, preprocess=preprocess), signature)
