"""Says so when Python reaches a store otherwise than Hadoop's settings ask."""

import logging
import socket
from functools import cache

_LOG = logging.getLogger("sparktf")

UNENCRYPTED = (
    "What sparktf writes there, staged rows and checkpoints included, gets only the store's "
    "default encryption."
)


@cache
def warn_unheeded(setting: str, place: str, consequence: str) -> None:
    message = "Python on %s does not follow the Hadoop setting %s for %s. %s"
    _LOG.warning(message, socket.gethostname(), setting, place, consequence)
