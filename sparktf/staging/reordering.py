"""Puts staged rows into the order in which an earlier fit had the same rows."""

import io
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import IO

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparktf._arithmetic import ceil_div
from sparktf._spark import udfs
from sparktf._spark.tasks import mapped, numbered
from sparktf.columns import arrays
from sparktf.columns.arrays import Columns
from sparktf.columns.fingerprints import KEY_TYPE
from sparktf.staging.selection import Selection
from sparktf.staging.stager import Stager
from sparktf.staging.tables import Prepared, Table
from sparktf.store.location import Location

MOST_ROWS = 100_000_000  # to match them, the driver holds 32 bytes for each
_READERS = 16
_PIECES = pa.schema([("target", pa.int64()), ("rows", pa.binary())])


def write_keys(data: Prepared, file: IO[bytes]) -> None:
    """Writes the keys of the training rows to `file`, in the order of the rows."""
    with ThreadPoolExecutor(_READERS) as readers:
        for keys in readers.map(Location.read, data.key_files):
            file.write(keys)


def in_order_of(
    keys: bytes, data: Prepared, spark: SparkSession, stager: Stager, selection: Selection
) -> Prepared:
    """Stages the training rows again, in the order of an earlier fit.

    `keys` is what `write_keys` wrote for that fit's rows.
    """
    table, directory = data.training, stager.workspace.directory / f"order-{uuid.uuid4().hex}"
    directory.make_directory()
    write_keys(data, present := io.BytesIO())
    places = _earlier_places(np.frombuffer(present.getbuffer(), KEY_TYPE), keys)
    ends = np.cumsum([sum(part.group_rows) for part in table.parts])
    for part, own in enumerate(np.split(places, ends[:-1])):
        (directory / str(part)).write(own.tobytes())
    # Spark moves pieces of Arrow data, so that no column has to become one of its types.
    cut = partial(_pieces, table, directory, ceil_div(table.rows, len(table.parts)))
    pieces = mapped(numbered(spark, len(table.parts)), cut, "target long, rows binary")
    # The rows for validation have been set apart already.
    selection = replace(selection, validation_col=None)
    with udfs.bounded_arrow_batches(spark):
        staged = stager.stage_decoded(pieces.sort("target"), _joined, data.types, selection)
    return replace(data, training=staged.training, key_files=())


def _earlier_places(present: np.ndarray, earlier: bytes) -> np.ndarray:
    """Returns, for each present key, the place that its row had in the earlier order.

    Rows are paired by their rank among the keys, which still works if some have been rounded.
    """
    places = np.empty(len(present), np.int64)
    places[np.argsort(present)] = np.argsort(np.frombuffer(earlier, KEY_TYPE))
    return places


def _pieces(
    table: Table, directory: Location, target_rows: int, tasks: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Cuts each batch by the stretch of the earlier order that its rows belong to."""
    for part in (each for batch in tasks for each in batch.column(0).to_pylist()):
        remaining = np.frombuffer((directory / str(part)).read(), np.int64)
        for columns in table.read_part(part):
            places, remaining = np.split(remaining, [arrays.row_count(columns)])
            batch = pa.record_batch([pa.array(places), *columns.values()], ["", *columns])
            order = np.argsort(places)
            targets, starts = np.unique(places[order] // target_rows, return_index=True)
            packed = [_packed(batch.take(each)) for each in np.split(order, starts[1:])]
            yield pa.record_batch([pa.array(targets), pa.array(packed)], schema=_PIECES)


def _packed(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[Columns]:
    pieces = (piece for batch in batches for piece in batch.to_pylist())
    for _, own in groupby(pieces, lambda piece: piece["target"]):
        rows = pa.concat_tables([pa.ipc.open_stream(piece["rows"]).read_all() for piece in own])
        for batch in rows.take(np.argsort(rows.column(0).to_numpy())).to_batches():
            yield dict(zip(batch.schema.names[1:], batch.columns[1:], strict=True))
