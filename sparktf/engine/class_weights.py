"""Turns `class_weight` into a weight for each class index."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparktf._spark.tasks import SparkAction
from sparktf.columns.feeds import Feed
from sparktf.columns.labels import TextLabelFeed, check_known
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model.signature.targets import Targets


def by_index(
    spark: SparkSession, given: str | Mapping[Any, float], targets: Targets, rows: TablePass
) -> dict[int, float]:
    labels = list(filter(None, targets.labels))
    if len(labels) != 1 or len(labels[0].shape) > 1 or labels[0].ragged:
        raise SparkTFError(
            "class_weight needs one class for each row, in a model with one output. Compute the "
            "weights in Spark and pass them as weight_col, or where `preprocess` makes the labels, "
            "return them from that."
        )
    if isinstance(given, str):
        return _balanced(spark, labels[0], rows)
    if isinstance(labels[0], TextLabelFeed):
        check_known(given, labels[0].classes, "class_weight")
        return {labels[0].classes.index(str(key)): weight for key, weight in given.items()}
    if texts := [key for key in given if isinstance(key, str)]:
        raise SparkTFError(
            f"class_weight has the text keys {texts}, but the labels are numbers. Use indices."
        )
    return dict(given)


def _balanced(spark: SparkSession, label: Feed, rows: TablePass) -> dict[int, float]:
    """Counts the rows of each class, and returns weights that balance the classes.

    As in scikit-learn, every class weighs the same in all, and the mean row weighs 1.
    """
    task = partial(_count, label, rows)
    found = SparkAction(rows.tasks(spark), task, "sparktf: counting classes").result()
    counts: Counter[int] = sum(found, Counter())
    return {key: counts.total() / len(counts) / count for key, count in counts.items()}


def _count(label: Feed, rows: TablePass, tasks: Iterator[pa.RecordBatch]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for _, columns in rows.read(tasks):
        values = label.convert(columns)[0].reshape(len(columns[label.columns[0]]), -1)
        classes = values.argmax(axis=1) if values.shape[1] > 1 else values[:, 0]
        if (fractions := classes[classes != np.round(classes)]).size:
            raise SparkTFError(
                f'class_weight="balanced" needs classes, and column {label.columns[0]!r} holds '
                f"{fractions[0]:g}."
            )
        counts.update(classes.astype(np.int64).tolist())
    return counts
