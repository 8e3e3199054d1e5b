"""Shows Hadoop's delegation tokens to hdfs-native.

It takes them only from the file that an environment variable names, and reads that whenever it
connects. The variable is set only during its calls: a program that the user starts later would
prefer these tokens to its Kerberos ticket, also once Spark has cancelled them.
"""

import base64
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO

from sparktf import _store_access

_VARIABLE = "HADOOP_TOKEN_FILE_LOCATION"
_lock = threading.Lock()
# What the variable was before each call that is in progress. The first is the process's own value.
_earlier_values: list[str | None] = []


@contextmanager
def showing_tokens() -> Iterator[None]:
    tokens = _store_access.tokens()
    if not tokens:
        yield
        return
    with _lock:
        file = _file_with(tokens)
        _earlier_values.append(os.environ.get(_VARIABLE))
        is_named = isinstance(file.name, str)
        os.environ[_VARIABLE] = file.name if is_named else f"/proc/{os.getpid()}/fd/{file.fileno()}"
    try:
        yield
    finally:
        with _lock:
            value = _earlier_values.pop()
            if not _earlier_values and value is None:
                del os.environ[_VARIABLE]
            elif not _earlier_values and value is not None:
                os.environ[_VARIABLE] = value


@lru_cache(maxsize=2)
def _file_with(tokens: str) -> IO[bytes]:
    """Writes the tokens to a file that only this user can read.

    On Linux it is in memory, so a killed process leaves nothing.
    """
    if hasattr(os, "memfd_create"):
        file: IO[bytes] = os.fdopen(os.memfd_create("tokens"), "wb")
    else:
        file = tempfile.NamedTemporaryFile()  # noqa: SIM115
    file.write(base64.b64decode(tokens))
    file.flush()
    return file
