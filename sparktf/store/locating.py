"""At the driver: decides which store a job uses, and opens paths the way Spark would."""

import os
import stat
import tempfile
from collections.abc import Mapping
from functools import partial

from pyspark.sql import SparkSession

from sparktf import _store_access
from sparktf._spark import compat, hadoop, sessions, settings
from sparktf.errors import SparkTFError
from sparktf.store.filesystems import DBFS_MOUNT
from sparktf.store.location import Location
from sparktf.store.write_check import check_writes

_token_services: dict[str, str] = {}  # of every HDFS that this driver has named
_given_options: dict[str, str] = {}


def set_store_options(options: Mapping[str, str]) -> None:
    """Gives Python the Hadoop settings for a store that Spark cannot show it.

    A Spark Connect server hides its site files and every conf that looks secret. The options win
    over Spark's own, last until the next call, and are not saved or logged. They reach the
    executors inside Spark's tasks.

    Args:
        options: Values by Hadoop's names, as in the docs on storage.

    Example::

        sparktf.set_store_options({"fs.s3a.access.key": key, "fs.s3a.secret.key": secret})
    """
    if not isinstance(options, Mapping):
        raise SparkTFError(f"set_store_options needs a dict, not {type(options).__name__}.")
    named = {str(name).removeprefix("spark.hadoop."): value for name, value in options.items()}
    for name, value in named.items():
        if not name.startswith(_store_access.PREFIXES):
            raise SparkTFError(
                f"{name!r} is not a store's option. Use Hadoop's names, such as fs.s3a.access.key."
            )
        if not isinstance(value, str):
            raise SparkTFError(f"The option {name} must be text, not {type(value).__name__}.")
    _given_options.clear()
    _given_options.update(named)


def resolve_store(spark: SparkSession, requested: str | None, timeout: float = 300) -> Location:
    """Returns the store to use: the requested one, that of the Spark conf, or a default.

    Calls to it, in any process, outlast an outage of up to `timeout` seconds.
    """
    return _chosen_store(spark, requested).with_patience(timeout)


def _chosen_store(spark: SparkSession, requested: str | None) -> Location:
    chosen = requested or settings.text(spark, settings.STORE)
    if chosen:
        return locate_for_writing(chosen, spark)
    if compat.is_local(spark):
        return _private_temporary_directory()
    home = hadoop.home_directory(spark)
    if home is None:
        raise SparkTFError(
            f"Spark Connect has no default store. Set `store` or the Spark conf {settings.STORE} "
            "to a place that this client and the executors can all reach."
        )
    if home.startswith("dbfs:"):
        raise SparkTFError(
            "There is no default store on Databricks, since every user of a workspace can read "
            f"the DBFS root. Set `store` or the Spark conf {settings.STORE} to a Volume, such as "
            "/Volumes/main/default/sparktf."
        )
    return locate(home, spark) / ".sparktf"


def locate(path: str, spark: SparkSession | None = None) -> Location:
    """Turns a user's path into a Location, reached with Spark's endpoints and credentials."""
    _store_access.check_no_credentials(path)
    location = Location.parse(path)
    if location.is_local:
        return location
    if not (spark := spark or sessions.running()):
        _store_access.adopt({**_store_access.current(), **_given_options})
        return location
    _store_access.adopt(hadoop.settings(spark, _store_access.PREFIXES) | _given_options)
    if location.root.startswith(("hdfs:", "viewfs:")) and hadoop.uses_kerberos(spark):
        _token_services.update(hadoop.token_services(spark, location.root))
        _store_access.follow_tokens(partial(hadoop.delegation_tokens, spark, dict(_token_services)))
    if location.root in ("hdfs://", "viewfs://"):
        return Location.parse(hadoop.qualified(spark, path))
    return location


def locate_for_writing(path: str, spark: SparkSession | None = None) -> Location:
    """As `locate`, but raises if Python would not write there the way Spark does."""
    location = locate(path, spark)
    if not location.is_local and (spark := spark or sessions.running()):
        is_file = bool(os.path.splitext(location.name)[1])
        check_writes(spark, location.parent if is_file else location)
    return location


def spark_spelling(path: str) -> str:
    """Returns the path as Spark must be given it.

    Spark on Databricks would look for /dbfs/x in dbfs:/dbfs/x.
    """
    _store_access.check_no_credentials(path)
    if "DATABRICKS_RUNTIME_VERSION" in os.environ and path.startswith(f"{DBFS_MOUNT}/"):
        return "dbfs:" + path.removeprefix(DBFS_MOUNT)
    return path


def _private_temporary_directory() -> Location:
    # The name is fixed so that a later process finds named runs and clears what a crash left.
    directory = Location.parse(os.path.join(tempfile.gettempdir(), f"sparktf-{os.getuid()}"))
    directory.make_directory()
    found = os.lstat(directory.path)
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise SparkTFError(
            f"The default store {directory} is not a directory private to this user. Remove it, "
            f"or set `store` or the Spark conf {settings.STORE}."
        )
    return directory
