"""Hadoop's settings and file systems, as the Spark session has them."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import compat
from sparktf.errors import SparkTFError

# For HDFS, and for the keys of its encryption zones. Python gets none of Spark's other secrets.
_TOKEN_KINDS = ("HDFS_DELEGATION_TOKEN", "kms-dt")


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


def withheld_settings(spark: SparkSession, prefixes: tuple[str, ...]) -> set[str]:
    """Returns the names of the Hadoop settings that a Spark Connect server has but hides.

    It finds them as SET lists them, among those that start with one of `prefixes`.
    """
    if compat.context_of(spark) is not None:
        return set()
    try:
        rows = spark.sql("SET").collect()
    except compat.SPARK_ERRORS:  # a managed server may not allow it
        return set()
    listed = {row.key.removeprefix("spark.hadoop.") for row in rows if "(redacted)" in row.value}
    return {name for name in listed if name.startswith(prefixes)} - settings(spark, prefixes).keys()


def setting(spark: SparkSession, name: str, default: str) -> str:
    """One setting of classic Spark's Hadoop configuration."""
    return spark._jsc.hadoopConfiguration().getTrimmed(name, default)


def uses_kerberos(spark: SparkSession) -> bool:
    """Whether Hadoop's security is on. False on Spark Connect, which does not tell."""
    jvm: Any = compat.context_of(spark) and spark._jvm
    return bool(jvm and jvm.org.apache.hadoop.security.UserGroupInformation.isSecurityEnabled())


def token_services(spark: SparkSession, root: str) -> dict[str, str]:
    """Maps each NameNode behind `root` from its name in URIs to its name in Hadoop's tokens."""
    filesystem = _resolve(spark, f"{root}/")[0]
    parts = filesystem.getChildFileSystems() or [filesystem]
    return {each.getUri().getAuthority(): each.getCanonicalServiceName() for each in parts}


def delegation_tokens(spark: SparkSession, services: Mapping[str, str]) -> str:
    """Returns the driver's current tokens, as Hadoop's token file in Base64. Empty if none.

    Hadoop names a NameNode's token after its IP address, and hdfs-native looks for the name in the
    URI. So the tokens of `services` are there under both.
    """
    if spark.sparkContext._jsc is None:  # YARN cancels the tokens of a stopped application
        return ""
    jvm: Any = spark._jvm
    security = jvm.org.apache.hadoop.security
    user, chosen = security.UserGroupInformation.getCurrentUser(), security.Credentials()
    if compat.is_local(spark) and user.hasKerberosCredentials() and not user.isFromKeytab():
        return ""  # every process can read the user's ticket, which outlasts a token
    for token in user.getCredentials().getAllTokens().toArray():
        if token.getKind().toString() not in _TOKEN_KINDS:
            continue
        own = token.getService().toString()
        for name in sorted({own, *(name for name in services if services[name] == own)}):
            copy, service = token.copyToken(), jvm.org.apache.hadoop.io.Text(name)
            copy.setService(service)
            chosen.addToken(service, copy)
    if not chosen.numberOfTokens():
        return ""
    content = jvm.java.io.ByteArrayOutputStream()
    chosen.writeTokenStorageToStream(jvm.java.io.DataOutputStream(content))
    return base64.b64encode(content.toByteArray()).decode()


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
