"""A saved stage's files on Spark Connect, where the client may have no way to reach the path.

Tasks copy them, so a stage is saved in the same layout as on classic Spark.
"""

import io
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession

from sparktf._spark import udfs
from sparktf._spark.tasks import SparkAction
from sparktf.errors import SparkTFError
from sparktf.store.locating import locate
from sparktf.store.location import Location

# Well below Spark Connect's limit of 128 MiB for a message.
_PIECE_BYTES = 32 << 20
_SMALL_BYTES = 1 << 20


def stage_directory(spark: SparkSession, path: str) -> Location:
    """Returns where the server put the stage, as its metadata file shows.

    `path` may be relative.
    """
    metadata = spark.read.text(f"{path}/metadata").inputFiles()[0]
    return locate(unquote(metadata), spark).parent.parent


def upload(spark: SparkSession, parts: Mapping[str, Path | bytes], stage: Location) -> None:
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, part in parts.items():
            if isinstance(part, bytes):
                archive.writestr(name, part)
                continue
            for file in sorted(part.rglob("*")):
                archive.write(file, name / file.relative_to(part))
    fetch = udfs.share_bytes(spark, bundle.getvalue())
    on_executor(spark, partial(_unpack, fetch, stage), "saving")


def download(spark: SparkSession, source: Location, destination: Path) -> None:
    """Copies a file or a directory to the client, through tasks that read it in pieces."""
    for name, size, start in on_executor(spark, partial(_survey, source), "loading"):
        target = destination.parent / (destination.name + name)
        target.parent.mkdir(parents=True, exist_ok=True)
        origin = Location(source.root, source.path + name)
        with target.open("wb") as file:
            file.write(start)
            for offset in range(len(start), size, _PIECE_BYTES):
                file.write(on_executor(spark, partial(_piece, origin, offset), "loading"))


def on_executor(spark: SparkSession, function: Callable[[], Any], verb: str) -> Any:
    def task(batches: Iterator[object]) -> Any:
        list(batches)  # Spark reuses a Python worker only if it read all of its input
        return function()

    return SparkAction(spark.range(0, 1, 1, 1), task, f"sparktf: {verb}", libraries=False).result()[
        0
    ]


def _unpack(fetch: Callable[[], bytes], stage: Location) -> None:
    with zipfile.ZipFile(io.BytesIO(fetch())) as archive:
        for entry in archive.infolist():
            target = stage / entry.filename.rstrip("/")
            if entry.is_dir():
                target.make_directory(private=False)
                continue
            target.parent.make_directory(private=False)
            with archive.open(entry) as origin:
                target.write_from(origin)


def _survey(source: Location, name: str = "") -> list[tuple[str, int, bytes]]:
    """Lists each file's path below `source`, its size, and its content if that is small."""
    size = source.size()
    if size is not None:
        return [(name, size, source.read() if size <= _SMALL_BYTES else b"")]
    if not source.exists():
        raise SparkTFError(f"There is no {source}.")
    # Hidden files are Hadoop's checksums.
    children = [child for child in source.children() if not child.name.startswith(".")]
    return [file for child in children for file in _survey(child, f"{name}/{child.name}")]


def _piece(file: Location, offset: int) -> bytes:
    with file.reading(buffered=False) as source:
        source.seek(offset)
        return source.read(_PIECE_BYTES)
