"""Tries `preprocess` on all rows before any worker starts."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparktf._spark.tasks import SparkAction
from sparktf.columns import arrays
from sparktf.columns.arrays import Columns
from sparktf.columns.failing_rows import Failure, by_halves
from sparktf.engine.request import Request
from sparktf.errors import SparkTFError, counted
from sparktf.inference.passes import BatchFunction, TablePass, groups
from sparktf.staging.leaving_out import ThinnedTable
from sparktf.staging.tables import Prepared, Table
from sparktf.windows.tables import WindowTable

_LOG = logging.getLogger("sparktf")
# So many failures before a task's first success are the function's fault, and not the rows'.
_MOST_FAILURES_BEFORE_SUCCESS = 1000


@dataclass
class _Found:
    rows: list[int] = field(default_factory=list)
    first: str = ""


def screened(
    spark: SparkSession, data: Prepared, function: BatchFunction | None, request: Request
) -> Prepared:
    """Leaves out the rows on which `function` fails if those are to be skipped, or else raises."""
    if function is None:
        return data
    skips = request.missing == "skip"
    noun = "window" if request.window else "row"
    training = _without_failures(spark, data.training, function, skips, noun)
    validation = data.validation and _without_failures(
        spark, data.validation, function, skips, f"validation {noun}"
    )
    return replace(data, training=training, validation=validation)


def _without_failures(
    spark: SparkSession, table: Table, function: BatchFunction, skips: bool, noun: str
) -> Table:
    rows = TablePass(table)
    task = partial(_try_rows, rows, function, skips, noun)
    results = SparkAction(rows.tasks(spark), task, "sparktf: trying preprocess").result()
    failed = sorted(row for each in results for row in each.rows)
    if not failed:
        return table
    first = next(each.first for each in results if each.rows)
    if not skips:
        raise SparkTFError(
            f'`preprocess` fails on {first}. Correct or drop such rows, or set missing="skip".'
        )
    if len(failed) == table.rows:
        raise _all_fail(first)
    count = counted(len(failed), noun)
    _LOG.warning("Left out %s on which `preprocess` fails. The first is %s.", count, first)
    if isinstance(table, WindowTable):
        return table.without(np.array(failed))
    return ThinnedTable.of(table, np.array(failed))


def _try_rows(
    rows: TablePass,
    function: BatchFunction,
    skips: bool,
    noun: str,
    tasks: Iterator[pa.RecordBatch],
) -> _Found:
    found, has_worked = _Found(), False
    for numbers, columns in rows.read(tasks):
        for outcome in _outcomes(function, columns):
            if not isinstance(outcome, Failure):
                has_worked = True
                continue
            number = int(numbers[outcome.place])
            found.rows.append(number)
            found.first = found.first or f"{noun} {number} (from 0), {outcome.described(columns)}"
            if not skips:
                return found
            if len(found.rows) > _MOST_FAILURES_BEFORE_SUCCESS and not has_worked:
                raise _all_fail(found.first)
    return found


def _outcomes(function: BatchFunction, columns: Columns) -> Iterator[Any]:
    for places in groups(function.signature, columns):
        yield from by_halves(lambda rows: function(arrays.take(columns, rows)), places)


def _all_fail(first: str) -> SparkTFError:
    return SparkTFError(f"`preprocess` fails on every row that it has tried, such as {first}.")
