"""Recognizes and drops the log lines of TensorFlow's, gRPC's and XLA's native code."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

_NOISE = re.compile(
    r"[IWE]\d{4} \d\d:\d\d:\d|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+: [IWE] "
    r"|WARNING: All log messages before absl|To enable the following instructions"
    r"|=== Source Location Trace|(external|tensorflow)/\S+\.(cc|h):\d+$"
    r'|Additional GRPC error information|:\{"created":"@'
    r"|:(UNAVAILABLE|CANCELLED|UNKNOWN):|The error could be from a previous operation"
)


def is_chatter(line: str) -> bool:
    return bool(_NOISE.match(line))


@contextmanager
def without_chatter() -> Iterator[None]:
    """Holds back standard error during the block, and then writes all but TensorFlow's noise.

    TensorFlow's first lines ignore its log level, and in local mode they reach the user.
    """
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as real:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real.fileno(), 2)
            held.seek(0)
            real.writelines(each for each in held if not is_chatter(each.decode(errors="replace")))
