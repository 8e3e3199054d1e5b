"""One TLS connection.

It encrypts in memory, so that many records share a system call. `ssl`'s own socket makes one for
each 16 KiB.
"""

import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

# Sending and receiving take turns in such amounts, which stay in the processor's cache.
_TURN_BYTES = 1 << 18
_RECORD_BYTES = 1 << 14

_Result = TypeVar("_Result")


class Link:
    def __init__(self, connection: socket.socket, context: ssl.SSLContext) -> None:
        self.socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._arrived, self._encrypted = ssl.MemoryBIO(), ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._arrived, self._encrypted, is_server)
        self._unsent = memoryview(b"")
        self._tls_lock = threading.Lock()

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def say(self, greeting: bytes) -> None:
        self._with_handshake(lambda: self._tls.write(greeting))
        self.socket.sendall(self._encrypted.read())

    def hear(self) -> bytes:
        """Reads the other end's greeting. After a BlockingIOError it can be called again."""
        return self._with_handshake(self._tls.read)

    def sendall(self, data: bytes) -> None:
        """Sends all of `data`, as a blocking socket does.

        Another thread may be in `recv` meanwhile.
        """
        with self._tls_lock:
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[self._tls.write(unwritten) :]
            encrypted = self._encrypted.read()
        self.socket.sendall(encrypted)

    def recv(self, count: int) -> bytes:
        """Receives as a blocking socket does, except that `count` bounds the encrypted bytes."""
        records, arrived = list[bytes](), b""
        while True:
            with self._tls_lock, suppress(ssl.SSLWantReadError):
                self._arrived.write(arrived)
                while record := self._tls.read(_RECORD_BYTES):
                    records.append(record)
            if records or not (arrived := self.socket.recv(count)):
                return b"".join(records)

    def send(self, pieces: deque[memoryview]) -> bool:
        """Takes what it can from `pieces` without waiting. Returns whether all is sent."""
        if not self._unsent:
            while pieces and self._encrypted.pending < _TURN_BYTES:
                _consume(pieces, self._tls.write(pieces[0][:_TURN_BYTES]))
            self._unsent = memoryview(self._encrypted.read())
        try:
            self._unsent = self._unsent[self.socket.send(self._unsent) :]
        except BlockingIOError:
            return False
        return not (pieces or self._unsent)

    def receive(self, pieces: deque[memoryview]) -> None:
        """Fills `pieces`, until they are used up or nothing that has arrived is left."""
        has_read_socket = False
        while pieces:
            try:
                count = self._tls.read(min(len(pieces[0]), _TURN_BYTES), pieces[0])
            except ssl.SSLWantReadError:
                if has_read_socket:
                    return
                try:
                    self._read_socket()
                except BlockingIOError:
                    return
                has_read_socket = True
            else:
                _consume(pieces, count)  # type: ignore[arg-type]

    def _with_handshake(self, action: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return action()
            except ssl.SSLWantReadError:
                self.socket.sendall(self._encrypted.read())
                self._read_socket()

    def _read_socket(self) -> None:
        data = self.socket.recv(_TURN_BYTES)
        if not data:
            raise ConnectionResetError("it was closed")
        self._arrived.write(data)


def _consume(pieces: deque[memoryview], count: int) -> None:
    if not count:
        raise ConnectionResetError("it was closed")
    if count == len(pieces[0]):
        pieces.popleft()
    else:
        pieces[0] = pieces[0][count:]
