"""The Spark confs that sparktf reads."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from sparktf.errors import SparkTFError

STORE = "spark.sparktf.store"
CACHE_SIZE = "spark.sparktf.cacheSize"
CHECKPOINT_SECONDS = "spark.sparktf.checkpointSeconds"
WARM_SECONDS = "spark.sparktf.warmSeconds"
AUTO_XLA = "spark.sparktf.autoXla"
SHARED_MEMORY = "spark.sparktf.sharedMemory"
TRANSPORT = "spark.sparktf.transport"
ALLOW_OPEN_PORT = "spark.sparktf.allowUnauthenticatedPort"

_UNIT_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def text(spark: SparkSession, key: str) -> str | None:
    """Returns a conf's value, or None if it is not set or is hidden."""
    with _unless_hidden():
        return spark.conf.get(key, None)
    return None


def is_hidden(spark: SparkSession, key: str) -> bool:
    """Whether the session refuses to show a conf.

    Managed platforms hide the cluster's confs from Spark Connect clients.
    """
    with _unless_hidden():
        spark.conf.get(key, None)
        return False
    return True


def all_visible(spark: SparkSession) -> dict[str, str]:
    with _unless_hidden():
        return spark.conf.getAll
    return {}


@contextmanager
def _unless_hidden() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "CONFIG_NOT_AVAILABLE" not in str(error):
            raise


def flag(spark: SparkSession, key: str, default: bool = False) -> bool:
    value = (text(spark, key) or str(default)).strip().lower()
    if value not in ("true", "false"):
        raise SparkTFError(f"The Spark conf {key} must be true or false, not {value!r}.")
    return value == "true"


def choice(spark: SparkSession, key: str, choices: tuple[str, ...]) -> str:
    """Returns a conf that must be one of `choices`. The first of them is the default."""
    value = (text(spark, key) or choices[0]).strip().lower()
    if value not in choices:
        listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise SparkTFError(f"The Spark conf {key} must be {listed}, not {value!r}.")
    return value


def is_off(spark: SparkSession, key: str) -> bool:
    return (text(spark, key) or "").strip().lower() == "false"


def may_be_on(spark: SparkSession, key: str) -> bool:
    return flag(spark, key) or is_hidden(spark, key)


def mebibytes(size: str) -> float | None:
    """Converts a memory size in Spark's spelling, such as "2g", to MiB. None if it is not one."""
    match = re.fullmatch(r"(\d+)([kmgtp]?)(b?)", size.strip().lower())
    if match is None:
        return None
    return int(match[1]) * 1024.0 ** ("bkmgtp".index(match[2] or match[3] or "m") - 2)


def is_size(value: object) -> bool:
    """Whether `value` is a memory size with a unit, such as "2g".

    A bare number is refused, since some of Spark's confs count it in bytes and some in MiB.
    """
    return isinstance(value, str) and value.strip()[-1:].isalpha() and bool(mebibytes(value))


def cache_bytes(spark: SparkSession) -> int:
    value = text(spark, CACHE_SIZE) or "512m"
    if not is_size(value):
        raise SparkTFError(f"The Spark conf {CACHE_SIZE} must be like 512m or 2g, not {value!r}.")
    return int((mebibytes(value) or 0) * 2**20)


def seconds(spark: SparkSession, key: str, default: float) -> float:
    value = text(spark, key) or str(default)
    if not re.fullmatch(r"\d+(\.\d+)?", value.strip()):
        raise SparkTFError(f"The Spark conf {key} must be a number of seconds, not {value!r}.")
    return float(value)


def duration(spark: SparkSession, key: str, default: float) -> float:
    """Returns, in seconds, one of Spark's own confs such as "90", "90s" or "2min".

    Spark has checked the value already.
    """
    match = re.fullmatch(r"(\d+)([a-z]*)", (text(spark, key) or "").strip().lower())
    return int(match[1]) * _UNIT_SECONDS[match[2] or "s"] if match else default
