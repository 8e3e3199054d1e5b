"""Checks that Python writes to an object store the way Spark does, where settings may be hidden.

A Spark Connect server never shows its site files, and withholds confs that look secret. A keystore
can hold the settings for encryption too. Python would then write with whatever identity it finds,
and without the encryption that the cluster asks for.
"""

import logging
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

from pyspark.sql import SparkSession

from sparktf import _store_access
from sparktf._spark import compat, hadoop
from sparktf.errors import SparkTFError
from sparktf.store.failures import StoreError, UnavailableError
from sparktf.store.location import Location

_LOG = logging.getLogger("sparktf")
_PREFIXES = {
    **dict.fromkeys(["s3", "s3a", "s3n"], ("fs.s3a.", "fs.s3.")),
    **dict.fromkeys(["abfs", "abfss", "wasb", "wasbs"], ("fs.azure.",)),
    "gs": ("fs.gs.", "google.cloud.auth."),
}
_ADVICE = (
    "Python sees neither a Spark Connect server's site files nor a keystore. Give what they say of "
    "this store to sparktf.set_store_options."
)
_NOT_FOR_SPARK = re.compile(
    r"ClassNotFound|NoClassDefFound|UnsupportedFileSystem|Access_? ?Denied|\b40[13]\b|permission"
    r"|NoAuth|credentials|KeyProvider|Invalid configuration",
    re.I,
)
_TEXT = "sparktf"
# For each session, the roots and settings that have passed.
_agreed: WeakKeyDictionary[SparkSession, set[object]] = WeakKeyDictionary()


def check_writes(spark: SparkSession, directory: Location) -> None:
    """Raises if Python would write to `directory` with other settings than Spark does.

    Call it before Python writes there.
    """
    scheme, _, authority = directory.root.partition("://")
    has_keystore = any(
        name.endswith("credential.provider.path") for name in _store_access.current()
    )
    if scheme not in _PREFIXES or (compat.context_of(spark) is not None and not has_keystore):
        return
    case = directory.root, tuple(_store_access.current().items())
    if case in _agreed.setdefault(spark, set()):
        return
    withheld = _for_one_store(hadoop.withheld_settings(spark, _PREFIXES[scheme]), authority)
    if lacking := sorted(withheld - _for_one_store(_store_access.current(), authority)):
        raise SparkTFError(
            f"The Spark Connect server does not show {', '.join(lacking)}, so Python would write "
            f"to {directory} under another identity than Spark. Give them to "
            'sparktf.set_store_options. An empty value, "", lets Python find its own credentials.'
        )
    # Named like a job's directory, so that in a store a later job removes what is left of it.
    trial = directory / f"sparktf-job-{uuid.uuid4().hex}"
    for uri in dict.fromkeys([str(trial), re.sub(r"^s3n?:", "s3a:", str(trial))]):
        try:
            if _has_spark_written(spark, uri):
                _compare(trial)
                break
        finally:
            _remove(spark, trial, uri)
    _agreed[spark].add(case)


def _for_one_store(names: Iterable[str], authority: str) -> set[str]:
    """Keeps the names of the settings that apply to this bucket or container.

    The part of a name that says which one it is for is removed.
    """
    container, _, host = map(re.escape, authority.partition("@"))
    own = rf"(?<=^fs\.s3a\.)bucket\.{container}\.|(\.{container})?\.{host}$"
    general = (re.sub(own, "", name) for name in names)
    return {name for name in general if not re.search(r"^fs\.s3a\.bucket\.|\.(dfs|blob)\.", name)}


def _has_spark_written(spark: SparkSession, uri: str) -> bool:
    """Has Spark write a small file at `uri`, and returns whether it could.

    False if Spark has no connector or no rights for that store, so that nothing can differ.
    """
    try:
        spark.sql(f"SELECT '{_TEXT}'").write.option("compression", "none").text(uri)
    except compat.SPARK_ERRORS as error:
        lines = str(error).partition("JVM stacktrace")[0].splitlines()[:2]
        reason = _store_access.redacted(" ".join(lines).strip())
        if not _NOT_FOR_SPARK.search(reason):
            raise SparkTFError(
                f"Spark has failed to write {uri}, which shows how it encrypts there. Try again, "
                f"or use a place that Spark can write. {reason}"
            ) from None
        _LOG.info("Spark itself cannot write to %s: %s", uri, reason)
        return False
    return True


def _compare(trial: Location) -> None:
    try:
        files = [each for each in trial.children() if each.name.startswith("part-")]
        problem = "it is not there, so Python may have another endpoint" if not files else ""
        if files and b"".join(each.read() for each in files).strip() != _TEXT.encode():
            problem = "its content differs, as with client-side encryption"
    except UnavailableError:
        raise
    except StoreError as error:
        problem = str(error).rstrip(".")
    if problem:
        raise SparkTFError(
            f"Python cannot read a file that Spark has written in {trial.parent}: {problem}. "
            f"{_ADVICE}"
        )
    own = trial / "own"
    own.write(_TEXT.encode())
    sparks, pythons = files[0].encryption(), own.encryption()
    if sparks and sparks != pythons:
        raise SparkTFError(
            f"Spark encrypts what it writes in {trial.parent} with {sparks}, and Python would use "
            f"{pythons or 'no such encryption'}. {_ADVICE}"
        )


def _remove(spark: SparkSession, trial: Location, uri: str) -> None:
    """Removes the trial directory through Spark, or failing that through Python.

    Python may be unable to reach what Spark wrote, and a managed server may refuse to help.
    """
    with suppress(*compat.SPARK_ERRORS):
        if compat.context_of(spark) is None:
            compat.remove_on_connect(uri)
        else:
            hadoop.JvmPath.of(spark, uri).remove()
        return
    with suppress(StoreError):
        trial.briefly().remove()
