"""Every difference between Spark versions and between classic Spark and Spark Connect.

Only this package reaches into the JVM. pyspark-client has neither py4j nor SparkContext, so neither
is imported before it is known to exist.
"""

import json
import os
import re
import sys
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyspark
from pyspark import InheritableThread
from pyspark.errors import PySparkException
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparktf._spark import settings
from sparktf.errors import SparkTFError

if TYPE_CHECKING:
    from pyspark import SparkContext

ArrowFunction = Callable[[Iterator[pa.StructArray]], Iterator[pa.StructArray]]

HAS_JVM = hasattr(pyspark, "SparkContext")
SPARK_ERRORS: tuple[type[Exception], ...] = (PySparkException,)
if HAS_JVM:
    from py4j.protocol import Py4JJavaError

    SPARK_ERRORS += (Py4JJavaError,)
_RECORDS_PER_BATCH = "spark.sql.execution.arrow.maxRecordsPerBatch"
_EMBEDDED_BYTES = 1 << 20
_batch_size_lock = threading.Lock()


def context_of(spark: SparkSession) -> "SparkContext | None":
    """The SparkContext, which Spark Connect does not have."""
    return spark.sparkContext if hasattr(spark, "_sc") else None


def check_connect_version(spark: SparkSession) -> None:
    """Spark 3.5's Connect has no Spark ML, and a thread cannot share its session's tags."""
    if not type(spark).__module__.startswith("pyspark.sql.connect"):
        return
    is_old_client = pyspark.__version__.startswith("3.")
    if is_old_client or _version(spark) < (4, 0):
        old = f"client is {pyspark.__version__}" if is_old_client else f"server is {spark.version}"
        raise SparkTFError(
            f"Through Spark Connect sparktf needs Spark 4 or later, and this {old}. Upgrade it, or "
            "use a classic session: spark-submit, or on Databricks the dedicated access mode."
        )


def is_local(spark: SparkSession) -> bool:
    """Whether every task runs on the driver's machine."""
    context = context_of(spark)
    return context is not None and str(context.master).startswith("local")


def driver_path(spark: SparkSession) -> tuple[str, ...]:
    """Where the driver finds modules. Empty unless the tasks run on its machine."""
    return tuple(map(os.path.abspath, sys.path)) if is_local(spark) else ()


def has_fixed_size(spark: SparkSession) -> bool:
    """Whether no executor can ever join."""
    context = context_of(spark)
    return context is not None and context._jsc.sc().isLocal()


def slot_count(spark: SparkSession) -> int | None:
    """How many tasks can run at once, counting task CPUs and GPUs. None if Spark cannot say."""
    context = context_of(spark)
    if context is None:
        return None
    scala = context._jsc.sc()
    return scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile())


def executor_count(spark: SparkSession) -> int | None:
    """How many have joined so far. None if Spark cannot say."""
    context = context_of(spark)
    return None if context is None else context._jsc.sc().getExecutorIds().size()


def start_tagged(
    spark: SparkSession, tag: str, description: str, action: Callable[[], None]
) -> None:
    """Runs Spark actions in a thread that keeps the caller's job group, so either can cancel."""
    context = context_of(spark)

    def run() -> None:
        if context is None:
            spark.addTag(tag)
        else:
            context.addJobTag(tag)
            context.setJobDescription(description)
        action()

    thread = InheritableThread(run, **({"session": spark} if context is None else {}))
    thread.daemon = True
    thread.start()


def cancel_tagged(spark: SparkSession, tag: str) -> None:
    context = context_of(spark)
    if context is None:
        spark.interruptTag(tag)
    else:
        context.cancelJobsWithTag(tag)


@contextmanager
def bounded_arrow_batches(spark: SparkSession) -> Iterator[None]:
    """Before 4.1 Spark limits Arrow batches by rows alone, and 10,000 images exhaust the heap."""
    # A Spark Connect server may refuse to set the conf.
    if context_of(spark) is None or _version(spark) >= (4, 1):
        yield
        return
    with _batch_size_lock:
        before = str(spark.conf.get(_RECORDS_PER_BATCH))
        spark.conf.set(_RECORDS_PER_BATCH, int(before) if 0 < int(before) < 256 else 256)
        try:
            yield
        finally:
            spark.conf.set(_RECORDS_PER_BATCH, before)


@contextmanager
def without_pandas_warning() -> Iterator[None]:
    """PySpark doubts new pandas releases even for functions that only ever see Arrow."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield


def has_arrow_udfs(spark: SparkSession) -> bool:
    return _version(spark) >= (4, 1) and hasattr(F, "arrow_udf")


def apply_arrow_function(
    spark: SparkSession,
    function: ArrowFunction,
    columns: list[str],
    types: T.StructType,
    result: T.StructType,
) -> Column:
    """A UDF over the struct of `columns`, which are SQL. Only they cross into Python."""
    if has_arrow_udfs(spark):

        def on_arrow(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            if is_alone:
                batches = (pa.StructArray.from_arrays([each], ["c0"]) for each in batches)
            return function(batches)

        is_alone = len(columns) == 1  # Spark would copy each row to put it in a struct
        with without_pandas_warning():
            udf = F.arrow_udf(on_arrow, result)  # type: ignore[call-overload]
            return udf(F.expr(columns[0]) if is_alone else _struct(columns, types))
    return _apply_through_pandas(function, columns, types, result)


def _apply_through_pandas(
    function: ArrowFunction, columns: list[str], types: T.StructType, result: T.StructType
) -> Column:
    import pandas as pd
    from pyspark.sql.pandas.types import to_arrow_schema

    # One null turns a batch of integers into floats in pandas, so longs travel as text.
    as_text = [T.StructField(field.name, _longs_as_text(field.dataType)) for field in types]
    sent, wanted = to_arrow_schema(T.StructType(as_text)), to_arrow_schema(types)

    def to_arrow(frame: pd.DataFrame) -> pa.StructArray:
        arrays = [
            pa.array(frame[field.name], type=field.type, from_pandas=True).cast(target.type)
            for field, target in zip(sent, wanted, strict=True)
        ]
        return pa.StructArray.from_arrays(arrays, names=sent.names)

    def on_pandas(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for batch in function(map(to_arrow, frames)):
            yield pa.Table.from_arrays(batch.flatten(), names=result.names).to_pandas()

    cast = [
        column if field == own else f"CAST({column} AS {field.dataType.simpleString()})"
        for column, field, own in zip(columns, as_text, types, strict=True)
    ]
    return F.pandas_udf(on_pandas, result)(_struct(cast, types))  # type: ignore[call-overload]


def _struct(columns: list[str], types: T.StructType) -> Column:
    fields = (f"'{name}', {column}" for name, column in zip(types.names, columns, strict=True))
    return F.expr(f"named_struct({', '.join(fields)})")


def _longs_as_text(kind: T.DataType) -> T.DataType:
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(_longs_as_text(kind.elementType), kind.containsNull)
    return T.StringType() if isinstance(kind, T.LongType) else kind


def share_bytes(spark: SparkSession, content: bytes) -> Callable[[], bytes]:
    """A small function for UDFs to hold, which gives `content` on any executor."""
    context = context_of(spark)
    if context is not None:
        from sparktf._spark.broadcasts import broadcast

        return broadcast(context, content)
    # Spark Connect has no broadcast, and sends a UDF again with every request.
    if len(content) <= _EMBEDDED_BYTES:
        return lambda: content
    name = f"sparktf-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        Path(directory, name).write_bytes(content)
        spark.addArtifacts(f"{directory}/{name}", file=True)
    return partial(_read_artifact, name)


def _read_artifact(name: str) -> bytes:
    return Path(pyspark.SparkFiles.get(name)).read_bytes()


def ml_handle(spark: SparkSession) -> Any:
    """What the functions of `pyspark.ml.util` take to read and write metadata."""
    return spark if _version(spark) >= (4, 0) else spark.sparkContext


def jvm_is_running() -> bool:
    return HAS_JVM and pyspark.SparkContext._gateway is not None


def context_is_running() -> bool:
    return HAS_JVM and pyspark.SparkContext._active_spark_context is not None


def jvm_variable(name: str) -> str | None:
    """An environment variable as it was when the running JVM started."""
    jvm: Any = pyspark.SparkContext._jvm
    return jvm.System.getenv(name)


def clear_jvm_properties(names: list[str]) -> None:
    """Confs given when the JVM starts become system properties, which later sessions inherit."""
    for name in names if jvm_is_running() else ():
        jvm: Any = pyspark.SparkContext._jvm
        jvm.System.clearProperty(name)


def home_directory(spark: SparkSession) -> str | None:
    """The user's directory on the cluster's default file system. None on Spark Connect."""
    if context_of(spark) is None:
        return None
    return _hadoop(spark, "/")[0].getHomeDirectory().toString()


def qualified(spark: SparkSession, path: str) -> str:
    """A path with the file system spelled out that Spark would read it from."""
    if context_of(spark) is None:
        return path
    filesystem, target = _hadoop(spark, path)
    return filesystem.makeQualified(target).toString()


def has_match(spark: SparkSession, pattern: str) -> bool:
    """Whether Spark finds anything at a path, which may be a glob. False where it may not look."""
    try:
        if context_of(spark) is None:
            return bool(spark.read.format("binaryFile").load(pattern).columns)
        filesystem, target = _hadoop(spark, pattern)
        return bool(filesystem.globStatus(target))
    except SPARK_ERRORS as error:
        if re.search(r"PATH_NOT_FOUND|Access(Denied|Control)|Permission|\b403\b", str(error)):
            return False
        raise


def all_confs(spark: SparkSession) -> dict[str, str]:
    """As far as the session shows them."""
    context = context_of(spark)
    return dict(context.getConf().getAll()) if context else settings.all_visible(spark)


def hadoop_settings(spark: SparkSession, prefixes: tuple[str, ...]) -> dict[str, str]:
    """The Hadoop settings whose names start with one of `prefixes`, without Hadoop's defaults."""
    if context_of(spark) is None:
        # A session's own setting, which has no prefix, comes last and wins.
        confs = sorted(all_confs(spark).items(), key=lambda conf: conf[0].startswith(prefixes))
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
    filesystem, target = _hadoop(spark, destination)
    filesystem.copyFromLocalFile(False, True, _hadoop(spark, f"file:{source}")[1], target)


def download_tree(spark: SparkSession, source: str, destination: Path) -> None:
    filesystem, origin = _hadoop(spark, source)
    filesystem.copyToLocalFile(False, origin, _hadoop(spark, f"file:{destination}")[1], True)


def remove_on_connect(path: str) -> None:
    """MLWriter's own way to overwrite needs a JVM in the client."""
    from pyspark.ml.connect.readwrite import RemoteMLWriter

    RemoteMLWriter.handleOverwrite(path, True)


def _hadoop(spark: SparkSession, path: str) -> tuple[Any, Any]:
    jvm: Any = spark._jvm
    target = jvm.org.apache.hadoop.fs.Path(path)
    return target.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()), target


def _version(spark: SparkSession) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", spark.version)[:2]))
