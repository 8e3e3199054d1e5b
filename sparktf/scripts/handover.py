"""Puts the values of a script's `data` in the store. Executors write Spark's rows themselves."""

import itertools
import keyword
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import TaskContext
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT

from sparktf import _pickling
from sparktf._options import is_spark_frame
from sparktf._spark import compat
from sparktf._spark.tasks import SparkAction
from sparktf.errors import SparkTFError
from sparktf.scripts.staged_frame import StagedFrame
from sparktf.store.location import Location
from sparktf.store.workspace import Workspace


def check_data(data: Any) -> None:
    if not isinstance(data, Mapping):
        raise SparkTFError(f"data must be a dict of names to values, not {type(data).__name__}.")
    for name in data:
        valid = isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)
        if not valid or name.startswith("__"):
            raise SparkTFError(
                f"Each key of data becomes a global of the script, and {name!r} cannot. Use a "
                "Python identifier that does not start with two underscores."
            )


def hand_over(data: Mapping[str, Any], workspace: Workspace) -> dict[str, Location]:
    """Returns, for each name, the file that holds its pickled value."""
    files = {}
    for index, (name, value) in enumerate(data.items()):
        if is_spark_frame(value):
            value = _stage(name, value, workspace, workspace.directory / f"rows-{index}")
        files[name] = workspace.directory / f"value-{index}"
        files[name].write(_pickling.dumps(value, f"data[{name!r}]"))
    return files


def _stage(name: str, frame: Any, workspace: Workspace, directory: Location) -> StagedFrame:
    names = frame.columns
    if len(set(names)) < len(names):
        raise SparkTFError(f"data[{name!r}] has two columns of one name. Rename one of them.")
    # mapInArrow cannot resolve a name with a dot in it.
    frame = frame.toDF(*(f"c{index}" for index in range(len(names))))
    columns = [
        vector_to_array(frame[field.name]).alias(field.name)
        if isinstance(field.dataType, VectorUDT)
        else frame[field.name]
        for field in frame.schema
    ]
    directory.make_directory()
    with compat.bounded_arrow_batches(frame.sparkSession):
        write = partial(_write_partition, workspace, directory, names)
        job = SparkAction(frame.select(columns), write, f"sparktf: staging {name}")
        parts = [part for part in job.result() if part is not None]
    if not parts:
        raise SparkTFError(f"data[{name!r}] has no rows. Check the query that made it.")
    files, schemas, rows = zip(*parts, strict=True)
    return StagedFrame(files, schemas[0], sum(rows))


def _write_partition(
    workspace: Workspace, directory: Location, names: list[str], batches: Iterator[pa.RecordBatch]
) -> tuple[Location, pa.Schema, int] | None:
    filled = (pa.record_batch(batch.columns, names) for batch in batches if batch.num_rows)
    first = next(filled, None)
    if first is None:
        return None
    workspace.check_visible()
    context = TaskContext.get()
    assert context is not None
    file, rows = directory / f"part-{context.taskAttemptId()}.parquet", 0
    with file.writing() as sink, pq.ParquetWriter(sink, first.schema) as writer:
        for batch in itertools.chain([first], filled):
            writer.write_batch(batch)
            rows += batch.num_rows
    return file, first.schema, rows
