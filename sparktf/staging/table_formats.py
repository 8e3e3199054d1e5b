"""Refuses Parquet files that belong to a table whose log says which of them count.

Such a folder also holds rows that were deleted, replaced or never committed. It is taken only where
the log shows that its files are the table.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, product
from typing import Any
from urllib.parse import unquote

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from sparktf._spark import hadoop
from sparktf.errors import SparkTFError
from sparktf.store.failures import StoreError
from sparktf.store.location import Location

_PLACEHOLDER = "sparktf_placeholder"
_DELTA_COMMIT = re.compile(r"(\d{20})\.json")
_DELTA_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.parquet")
_ICEBERG_METADATA = re.compile(r"v?(\d+)(-.*)?\.metadata\.json")


@dataclass(frozen=True)
class _Format:
    name: str
    source: str  # for spark.read.format
    marker: str
    # Whether these files below the table's root hold nothing but rows of the table.
    is_current: Callable[[SparkSession, Location, set[Location]], bool]


def check_files_count(
    spark: SparkSession, given: Sequence[Location], files: Collection[Location]
) -> None:
    """Raises if the files are in a table whose log does not show that all of them count.

    `files` are those that Spark finds at the `given` paths. Files named one by one are taken.
    """
    found = set(files) - set(given)
    folders = {file.parent for file in found} if files else set(given)
    roots = {root for folder in folders for root in _possible_roots(folder)}
    candidates = list(product(sorted(roots, key=str), _FORMATS))

    def has_marker(candidate: tuple[Location, _Format]) -> bool:
        return hadoop.has_match(
            spark, f"{_literal(candidate[0]).rstrip('/')}/{candidate[1].marker}"
        )

    with ThreadPoolExecutor(8) as pool:
        marked = list(compress(candidates, pool.map(has_marker, candidates)))
    for root, kind in marked:
        inside = {file for file in found if str(file).startswith(str(root / ""))}
        with suppress(StoreError, ValueError, LookupError, TypeError):  # a log that shows nothing
            if inside and kind.is_current(spark, root.briefly(), inside):
                continue
        raise SparkTFError(
            f"{root} is {kind.name}, so its Parquet files may hold rows that were deleted, "
            "replaced or never committed. Read it through its log: "
            f'fit(spark.read.format("{kind.source}").load("{root}")).'
        )


def spark_files(spark: SparkSession, paths: Sequence[str]) -> tuple[list[Location], DataFrame]:
    """The files that Spark would read, and a frame that has their partitions' columns."""
    frame = spark.read.schema(f"{_PLACEHOLDER} int").parquet(*paths)  # so that it opens no file
    return [Location.parse(unquote(uri)) for uri in frame.inputFiles()], frame.drop(_PLACEHOLDER)


def _possible_roots(folder: Location) -> Iterator[Location]:
    if "=" not in folder.name:
        yield folder
    if folder.parent != folder:
        yield from _possible_roots(folder.parent)


def _literal(location: Location) -> str:
    """Spells a location as a glob that matches only itself.

    It has a scheme, or Spark would look on its default file system.
    """
    return (location.root or "file:") + re.sub(r"([*?\[\]{}\\])", r"\\\1", location.path)


def _delta_is_current(spark: SparkSession, root: Location, files: set[Location]) -> bool:
    live: dict[Location, Any] = {}
    renames_columns = False
    for action in _delta_actions(root / "_delta_log"):
        if action.get("add"):
            live[root / unquote(action["add"]["path"])] = action["add"].get("deletionVector")
        elif action.get("remove"):
            live.pop(root / unquote(action["remove"]["path"]), None)
        elif action.get("metaData"):
            mode = dict(action["metaData"]["configuration"] or {}).get("delta.columnMapping.mode")
            renames_columns = mode not in (None, "none")
    return not renames_columns and all(file in live and not live[file] for file in files)


def _delta_actions(log: Location) -> Iterator[dict[str, Any]]:
    """Yields a Delta log's actions from its last checkpoint on, each commit's removals first."""
    names = [file.name for file in log.children()]
    checkpoints = [match for match in map(_DELTA_CHECKPOINT.fullmatch, names) if match]
    version = int(checkpoints[-1][1]) if checkpoints else -1
    if checkpoints:
        with (log / checkpoints[-1][0]).reading(buffered=False) as source:
            for batch in pq.ParquetFile(source).iter_batches(1024, columns=["add", "metaData"]):
                yield from batch.to_pylist()
    for commit in filter(None, map(_DELTA_COMMIT.fullmatch, names)):
        if int(commit[1]) > version:
            actions = map(json.loads, (log / commit[0]).read().splitlines())
            yield from sorted(actions, key=lambda action: "remove" not in action)


def _iceberg_is_current(spark: SparkSession, root: Location, files: set[Location]) -> bool:
    """Whether the Iceberg table has only been appended to, and has as many files as `files`.

    Only the count of its files is in JSON. The list is in Avro.
    """
    names = (file.name for file in (root / "metadata").children())
    latest = max(filter(None, map(_ICEBERG_METADATA.fullmatch, names)), key=lambda m: int(m[1]))
    table = json.loads((root / "metadata" / latest[0]).read())
    summaries = {each["snapshot-id"]: each["summary"] for each in table["snapshots"]}
    summary = summaries[table["current-snapshot-id"]]
    only_appended = all(each["operation"] == "append" for each in summaries.values())
    counts = int(summary["total-data-files"]), int(summary["total-delete-files"])
    return only_appended and counts == (len(files), 0)


def _sink_is_current(spark: SparkSession, root: Location, files: set[Location]) -> bool:
    """Whether a streaming query's log lists all of `files`.

    Spark follows the log when it is given the query's folder alone.
    """
    return files <= set(spark_files(spark, [_literal(root)])[0])


_FORMATS = [
    _Format("a Delta table", "delta", "_delta_log", _delta_is_current),
    _Format("an Iceberg table", "iceberg", "metadata/*.metadata.json", _iceberg_is_current),
    _Format("a Hudi table", "hudi", ".hoodie", lambda spark, root, files: False),
    _Format("a streaming query's output", "parquet", "_spark_metadata", _sink_is_current),
]
