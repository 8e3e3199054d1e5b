"""Keeps other machines away from TensorFlow's port, for workers that all share one machine.

TensorFlow always listens on every interface, whenever a strategy is made. So a thread waits for
that socket to appear in this process, and then ties it to the loopback device. It cannot while
TensorFlow holds Python's lock, as a script's strategy does until its peers have come.
"""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

_LOG = logging.getLogger("sparktf")
_PAUSE_SECONDS = 0.01
_NAME_BYTES = 16


def confine_when_open(port: int) -> None:
    if sys.platform == "linux":
        threading.Thread(target=_confine, args=(port,), daemon=True, name="sparktf-port").start()
    else:
        _warn(port, "that takes Linux")


def _confine(port: int) -> None:
    try:
        while not _tie_to_loopback(port):
            time.sleep(_PAUSE_SECONDS)
        time.sleep(_PAUSE_SECONDS)
        _tie_to_loopback(port)  # cuts off a connection that came in meanwhile
    except OSError as error:
        _warn(port, f"that takes Linux 5.7 or later ({error})")


def _tie_to_loopback(port: int) -> bool:
    """Whether this process listens on the port."""
    listens = False
    for each in _own_sockets():
        if each.family in (socket.AF_INET, socket.AF_INET6) and each.getsockname()[1] == port:
            listens |= bool(each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
            if not each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _NAME_BYTES):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    return listens


def _own_sockets() -> Iterator[socket.socket]:
    # With this flag Python leaves the socket's mode alone, whatever the default timeout is.
    kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # it has been closed
            if os.readlink(f"/proc/self/fd/{number}").startswith("socket:"):
                with socket.socket(type=kind, fileno=os.dup(int(number))) as copy:
                    yield copy


def _warn(port: int, reason: str) -> None:
    _LOG.warning(
        "TensorFlow's port %d is not confined to loopback, since %s. It has no authentication. "
        "With spark.sparktf.transport=tls, KerasEstimator does not open it.",
        port,
        reason,
    )
