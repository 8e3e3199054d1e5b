"""Gives a resumed run its rows in the order that it began with, which Spark may not repeat.

A row's number decides its batch, and whether `validation_split` holds it out. Where the order
cannot be restored, `Run.settle` refuses.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from pyspark.sql import SparkSession

from sparktf.columns.fingerprints import KEY_TYPE
from sparktf.engine.request import FitRequest
from sparktf.engine.runs import Run
from sparktf.staging import reordering
from sparktf.staging.stager import Stager
from sparktf.staging.tables import Prepared
from sparktf.store.failures import StoreError
from sparktf.store.workspace import Workspace
from sparktf.training import checkpoints


def restored(
    data: Prepared, run: Run, request: FitRequest, spark: SparkSession, workspace: Workspace
) -> Prepared:
    before = run.recorded()
    is_reordered = before.get("values") == data.fingerprint and before.get("order") != data.order
    if not (is_reordered and _can_be_restored(data, request)):
        return data
    if run.row_keys.size() != data.training.rows * KEY_TYPE.itemsize:
        return data
    keys = run.row_keys.read()
    data = reordering.in_order_of(keys, data, spark, Stager(workspace), request.selection)
    return replace(data, order=before["order"])


@contextmanager
def kept_for_a_resume(data: Prepared, run: Run, request: FitRequest) -> Iterator[None]:
    """Keeps the order of the rows in the run's directory, for a fit that resumes it.

    Most fits without a name end well, so their order is only kept once they have failed.
    """
    is_needed = run.outlives_failure and not run.is_resumed and _can_be_restored(data, request)
    write_keys = partial(reordering.write_keys, data)
    if is_needed and run.name is not None:
        run.row_keys.write_with(write_keys)
    try:
        yield
    except Exception:
        with suppress(StoreError):
            if is_needed and run.name is None and checkpoints.files_in(run.directory.briefly()):
                run.row_keys.briefly().write_with(write_keys)
        raise


def _can_be_restored(data: Prepared, request: FitRequest) -> bool:
    """Tells whether the rows' order can be restored. Without `shuffle`, it is the user's choice."""
    return request.shuffle and bool(data.key_files) and data.training.rows <= reordering.MOST_ROWS
