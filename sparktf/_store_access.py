"""The part of Spark's Hadoop configuration that Python needs to reach the same files.

It may hold secrets. So it is kept for each process and not in a Location, which is pickled into
the store. Tasks get it from the driver, and worker processes from their task. The same goes for
Hadoop's delegation tokens, which Spark renews for its JVMs alone.
"""

import json
import os
import re
import time
from collections.abc import Callable, Mapping

from sparktf.errors import SparkTFError

PREFIXES = (
    *("fs.s3a.", "fs.s3.", "fs.azure.", "fs.gs.", "google.cloud.auth.", "fs.viewfs.", "dfs."),
    *("hadoop.security.auth", "hadoop.security.credential.provider.path"),
)
_VARIABLE = "SPARKTF_STORE_ACCESS"
_SECRET_NAME = re.compile(r"\.(key|token|password|secret|sas)(\.|$)|-key(\.|$)")
# user:password@host, but not host:8020/a@b; or a signed URL's query.
_IN_URI = re.compile(r"(?<=://)[^/@:\s]*:(?!\d+(/|$))[^@\s]*@|(?<=.)\?[^/\s]*=\S*")

_TOKEN_CHECK_SECONDS = 1

_settings: dict[str, str] = {}
_tokens = ""
_token_source: Callable[[], str] | None = None
_tokens_checked = -float("inf")


def current() -> Mapping[str, str]:
    return _settings


def adopt(settings: Mapping[str, str]) -> None:
    global _settings
    _settings = dict(settings)


def tokens() -> str:
    """The current delegation tokens, as Hadoop's token file in Base64. Empty without Kerberos."""
    global _tokens, _tokens_checked
    if _token_source and time.monotonic() - _tokens_checked > _TOKEN_CHECK_SECONDS:
        _tokens, _tokens_checked = _token_source(), time.monotonic()
    return _tokens


def adopt_tokens(given: str) -> None:
    global _tokens
    _tokens = given


def follow_tokens(source: Callable[[], str]) -> None:
    """At the driver: makes `tokens` ask `source` from now on."""
    global _token_source, _tokens_checked
    _token_source, _tokens_checked = source, -float("inf")


def for_child() -> dict[str, str]:
    """The environment variable that hands the settings to a new process."""
    return {_VARIABLE: json.dumps(_settings)}


def adopt_from_parent() -> None:
    """Adopts the settings that `for_child` has handed to this process.

    It takes the variable out of the environment, which users' code may print.
    """
    adopt(json.loads(os.environ.pop(_VARIABLE, "{}")))


def redacted(text: str) -> str:
    for name, value in _settings.items():
        if _SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, "***")
    return text


def check_no_credentials(uri: str) -> None:
    """Raises if a URI holds a password or a signed query.

    Spark would put such a URI in its logs, and Spark ML in a saved stage's metadata.
    """
    bare = _IN_URI.sub("", uri) if "://" in uri else uri
    if bare != uri:
        raise SparkTFError(
            f"The URI for {bare} holds credentials. Give them in Spark's Hadoop configuration, "
            "such as spark.hadoop.fs.s3a.secret.key, or in the environment."
        )
