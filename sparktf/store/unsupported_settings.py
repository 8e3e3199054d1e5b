"""Warns of Hadoop's settings that Python cannot follow. One that protects data bars all writing."""

import logging
import socket
from collections.abc import Sequence
from functools import cache

from sparktf.store.files import Files

_LOG = logging.getLogger("sparktf")
_ADVICE = "Use another store, or have the bucket itself encrypt and leave the setting out."


@cache
def warn_unsupported(setting: str, place: str, consequence: str) -> None:
    message = "Python on %s does not follow the Hadoop setting %s for %s. %s"
    _LOG.warning(message, socket.gethostname(), setting, place, consequence)


def read_only_for(files: Files, protective: Sequence[str], way_out: str = _ADVICE) -> Files:
    if protective:
        files.why_read_only = (
            f"Python does not follow the Hadoop setting {protective[0]}, which protects what is "
            f"written there. {way_out}"
        )
    return files
