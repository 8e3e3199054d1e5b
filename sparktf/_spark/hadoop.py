"""Hadoop's settings and file systems, as the Spark session has them."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import compat
from sparktf.errors import SparkTFError


def home_directory(spark: SparkSession) -> str | None:
    """The user's directory on the cluster's default file system. None on Spark Connect."""
    if compat.context_of(spark) is None:
        return None
    return _resolve(spark, "/")[0].getHomeDirectory().toString()


def qualified(spark: SparkSession, path: str) -> str:
    """A path with the file system spelled out that Spark would read it from."""
    if compat.context_of(spark) is None:
        return path
    filesystem, target = _resolve(spark, path)
    return filesystem.makeQualified(target).toString()


def has_match(spark: SparkSession, pattern: str) -> bool:
    """Whether Spark finds anything at a path, which may be a glob. False where it may not look."""
    try:
        if compat.context_of(spark) is None:
            return bool(spark.read.format("binaryFile").load(pattern).columns)
        filesystem, target = _resolve(spark, pattern)
        return bool(filesystem.globStatus(target))
    except compat.SPARK_ERRORS as error:
        if re.search(r"PATH_NOT_FOUND|Access(Denied|Control)|Permission|\b403\b", str(error)):
            return False
        raise


def settings(spark: SparkSession, prefixes: tuple[str, ...]) -> dict[str, str]:
    """The Hadoop settings whose names start with one of `prefixes`, without Hadoop's defaults."""
    if compat.context_of(spark) is None:
        # A session's own setting, which has no prefix, comes last and wins.
        confs = sorted(
            compat.all_confs(spark).items(), key=lambda conf: conf[0].startswith(prefixes)
        )
        named = {name.removeprefix("spark.hadoop."): value for name, value in confs}
        return {name: value for name, value in named.items() if name.startswith(prefixes)}
    conf = spark._jsparkSession.sessionState().newHadoopConf()
    jvm: Any = spark._jvm
    # As one text, since each call into the JVM is a round trip.
    dump = jvm.java.io.StringWriter()
    jvm.org.apache.hadoop.conf.Configuration.dumpConfiguration(conf, dump)
    names = [
        entry["key"]
        for entry in json.loads(dump.toString())["properties"]
        if entry["key"].startswith(prefixes) and not entry["resource"].endswith("-default.xml")
    ]
    return {name: conf.get(name) for name in sorted(names)}  # the dump masks secrets


def upload_tree(spark: SparkSession, source: Path, destination: str) -> None:
    """Copies a local directory to any file system that Spark can write."""
    filesystem, target = _resolve(spark, destination)
    filesystem.copyFromLocalFile(False, True, _resolve(spark, f"file:{source}")[1], target)


def download_tree(spark: SparkSession, source: str, destination: Path) -> None:
    filesystem, origin = _resolve(spark, source)
    filesystem.copyToLocalFile(False, origin, _resolve(spark, f"file:{destination}")[1], True)


@dataclass(frozen=True)
class JvmPath:
    """A few of `Location`'s methods, for any file system that classic Spark can write."""

    filesystem: Any
    path: Any

    @classmethod
    def of(cls, spark: SparkSession, path: str) -> "JvmPath":
        return cls(*_resolve(spark, path))

    def __truediv__(self, name: str) -> "JvmPath":
        return replace(self, path=self.path.suffix(f"/{name}"))

    @property
    def name(self) -> str:
        return self.path.getName()

    def exists(self) -> bool:
        return self.filesystem.exists(self.path)

    def children(self) -> list["JvmPath"]:
        return [replace(self, path=x.getPath()) for x in self.filesystem.listStatus(self.path)]

    def move_to(self, target: "JvmPath") -> None:
        if not self.filesystem.rename(self.path, target.path):
            raise SparkTFError(f"Cannot move {self.path.toString()} to {target.path.toString()}.")

    def remove(self) -> None:
        if not self.filesystem.delete(self.path, True) and self.exists():
            raise SparkTFError(f"Cannot remove {self.path.toString()}.")


def _resolve(spark: SparkSession, path: str) -> tuple[Any, Any]:
    """The JVM's FileSystem and Path."""
    jvm: Any = spark._jvm
    target = jvm.org.apache.hadoop.fs.Path(path)
    return target.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()), target
