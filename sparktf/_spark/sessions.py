"""Finds the running SparkSession, or starts one, for functions that are not handed a DataFrame."""

import os
import sys
from collections.abc import Mapping

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from sparktf._spark import compat
from sparktf.errors import SparkTFError

_started_jvm_with: list[str] = []


def running() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return SparkSession.builder.getOrCreate() if compat.context_is_running() else None


def start(conf: Mapping[str, str], python: str | None = None) -> SparkSession:
    """Starts a SparkSession with these confs.

    `python` is the executors' interpreter. By default PYSPARK_PYTHON, else this one.
    """
    before = os.environ.get("PYSPARK_PYTHON")
    # A SparkContext reads its workers' interpreter from this variable alone, once.
    os.environ["PYSPARK_PYTHON"] = python or before or sys.executable
    if not compat.jvm_is_running():
        _started_jvm_with.extend(conf)
    try:
        return SparkSession.builder.config(map=dict(conf)).getOrCreate()
    except Exception as error:
        _forget_confs()
        lines = [line.strip(": \t") for line in str(error).splitlines()]
        reason = " ".join(line for line in lines[:3] if not line.startswith(("at ", "An error")))
        raise SparkTFError(f"Spark could not start: {reason}") from error
    finally:
        if before is None:
            del os.environ["PYSPARK_PYTHON"]
        else:
            os.environ["PYSPARK_PYTHON"] = before


def stop(spark: SparkSession) -> None:
    spark.stop()
    _forget_confs()


def _forget_confs() -> None:
    compat.clear_jvm_properties(_started_jvm_with)
    _started_jvm_with.clear()
