"""Copies bytes both ways between two connections."""

import socket
import threading
from contextlib import closing, suppress

from sparktf.cluster.tls.link import Link

CHUNK_BYTES = 1 << 18
Connection = socket.socket | Link


def carry(one: Connection, other: Connection) -> None:
    """Copies bytes both ways until either connection ends, and then closes both."""
    with closing(one), closing(other):
        for each in map(_socket_of, (one, other)):
            each.settimeout(None)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=_copy, args=(other, one), daemon=True)
        back.start()
        _copy(one, other)
        back.join()


def _copy(source: Connection, target: Connection) -> None:
    with suppress(OSError):
        while data := source.recv(CHUNK_BYTES):
            target.sendall(data)
    for each in (source, target):  # which wakes the other direction's thread
        with suppress(OSError):
            _socket_of(each).shutdown(socket.SHUT_RDWR)


def _socket_of(connection: Connection) -> socket.socket:
    return connection.socket if isinstance(connection, Link) else connection
