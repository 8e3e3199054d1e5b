"""The part of Spark's Hadoop configuration that Python needs to reach the same files.

It may hold secrets. So it is kept for each process and not in a Location, which is pickled into
the store. Tasks get it from the driver, and worker processes from their task.
"""

import json
import os
import re
from collections.abc import Mapping

from sparktf.errors import SparkTFError

PREFIXES = (
    *("fs.s3a.", "fs.s3.", "fs.azure.", "fs.gs.", "google.cloud.auth.", "fs.viewfs.", "dfs."),
    *("hadoop.security.auth", "hadoop.security.credential.provider.path"),
)
_VARIABLE = "SPARKTF_STORE_ACCESS"
_SECRET_NAME = re.compile(r"\.(key|token|password|secret|sas)(\.|$)|-key(\.|$)")
# user:password@host, but not host:8020/a@b; or a signed URL's query.
_IN_URI = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+(/|$))[^@\s]*@|(?<=.)\?[^/\s]*=\S*")

_settings: dict[str, str] = {}


def current() -> Mapping[str, str]:
    return _settings


def adopt(settings: Mapping[str, str]) -> None:
    global _settings
    _settings = dict(settings)


def for_child() -> dict[str, str]:
    """The environment variable that hands the settings to a new process."""
    return {_VARIABLE: json.dumps(_settings)}


def adopt_from_parent() -> None:
    """Takes the variable out of the environment, which users' code may print."""
    adopt(json.loads(os.environ.pop(_VARIABLE, "{}")))


def redacted(text: str) -> str:
    for name, value in _settings.items():
        if _SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, "***")
    return text


def check_no_credentials(uri: str) -> None:
    """Spark would put such a URI in its logs, and Spark ML in a saved stage's metadata."""
    bare = _IN_URI.sub("", uri) if "://" in uri else uri
    if bare != uri:
        raise SparkTFError(
            f"The URI for {bare} holds credentials. Give them in Spark's Hadoop configuration, "
            "such as spark.hadoop.fs.s3a.secret.key, or in the environment."
        )
