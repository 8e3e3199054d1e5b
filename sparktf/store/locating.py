"""At the driver: decides which store a job uses, and opens paths the way Spark would."""

import os
import stat
import tempfile

from pyspark.sql import SparkSession

from sparktf import _store_access
from sparktf._spark import compat, hadoop, sessions, settings
from sparktf.errors import SparkTFError
from sparktf.store.filesystems import DBFS_MOUNT
from sparktf.store.location import Location


def resolve_store(spark: SparkSession, requested: str | None, timeout: float = 300) -> Location:
    """Calls to it, in any process, outlast an outage of up to `timeout` seconds."""
    return _chosen_store(spark, requested).with_patience(timeout)


def _chosen_store(spark: SparkSession, requested: str | None) -> Location:
    chosen = requested or settings.text(spark, settings.STORE)
    if chosen:
        return locate(chosen, spark)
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
    """A user's path, to be reached with the endpoints and credentials that Spark has."""
    _store_access.check_no_credentials(path)
    location = Location.parse(path)
    if location.is_local or not (spark := spark or sessions.running()):
        return location
    _store_access.adopt(hadoop.settings(spark, _store_access.PREFIXES))
    if location.root in ("hdfs://", "viewfs://"):
        return Location.parse(hadoop.qualified(spark, path))
    return location


def spark_spelling(path: str) -> str:
    """Spark on Databricks would look for /dbfs/x in dbfs:/dbfs/x."""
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
