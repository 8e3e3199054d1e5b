"""Puts the values of a script's `data` in the store. Executors write Spark's rows themselves."""

import keyword
from collections.abc import Mapping
from typing import Any

from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import VectorUDT

from sparktf import _pickling
from sparktf._options import is_spark_frame
from sparktf.errors import SparkTFError
from sparktf.scripts.staged_frame import StagedFrame
from sparktf.staging.stager import Stager
from sparktf.store.sealed import SealedFile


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


def hand_over(data: Mapping[str, Any], stager: Stager) -> dict[str, SealedFile]:
    """Writes each value to the store, and returns, by name, the file that holds its pickle."""
    files = {}
    for index, (name, value) in enumerate(data.items()):
        if is_spark_frame(value):
            value = _stage(name, value, stager)
        file = stager.workspace.directory / f"value-{index}"
        files[name] = SealedFile.write(file, _pickling.dumps(value, f"data[{name!r}]"))
    return files


def _stage(name: str, frame: Any, stager: Stager) -> StagedFrame:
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
    table, schema = stager.stage_unchecked(frame.select(columns), names, f"sparktf: staging {name}")
    if not table.rows:
        raise SparkTFError(f"data[{name!r}] has no rows. Check the query that made it.")
    return StagedFrame(table, schema)
