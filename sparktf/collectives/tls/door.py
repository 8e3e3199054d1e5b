"""A worker's listening port. It admits the peers that it expects, and drops everyone else."""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue

from sparktf.collectives.tls.link import Link

PATIENCE_SECONDS = 10.0
MOST_WAITING = 64
_TICK_SECONDS = 0.5


class Door:
    """It stays open, since a neighbour's supervisor takes a closed port for a dead worker."""

    def __init__(
        self, listener: socket.socket, context: ssl.SSLContext, expected: Mapping[bytes, int]
    ) -> None:
        """`expected` has, by the greeting that it will send, the rank of each peer."""
        self.admitted: SimpleQueue[tuple[int, Link]] = SimpleQueue()
        self._listener, self._context, self._expected = listener, context, dict(expected)
        self._deadlines: dict[Link, float] = {}  # the oldest first
        self._selector = selectors.DefaultSelector()
        self._closed = threading.Event()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)
        threading.Thread(target=self._serve, daemon=True, name="sparktf-door").start()

    def expect(self, more: Mapping[bytes, int]) -> None:
        self._expected.update(more)

    def close(self) -> None:
        self._closed.set()

    def _serve(self) -> None:
        """Never waits for one connection, so a silent one holds nobody up."""
        with self._listener, self._selector:
            while not self._closed.is_set():
                ready = {key.fileobj for key, _ in self._selector.select(_TICK_SECONDS)}
                for connection, deadline in list(self._deadlines.items()):
                    if time.monotonic() > deadline:
                        self._release(connection).close()
                    elif connection in ready:
                        self._listen_to(connection)
                if self._listener in ready:
                    self._accept()
            for connection in self._deadlines:
                connection.close()

    def _accept(self) -> None:
        with suppress(OSError):  # it may be gone already
            connection = Link(self._listener.accept()[0], self._context)
            connection.socket.setblocking(False)
            self._deadlines[connection] = time.monotonic() + PATIENCE_SECONDS
            self._selector.register(connection, selectors.EVENT_READ)
        if len(self._deadlines) > MOST_WAITING:
            self._release(next(iter(self._deadlines))).close()

    def _listen_to(self, connection: Link) -> None:
        try:
            greeting = connection.hear()
            if greeting not in self._expected:
                raise ConnectionRefusedError
            connection.say(greeting)
        except BlockingIOError:
            return
        except OSError:
            self._release(connection).close()
        else:
            self.admitted.put((self._expected.pop(greeting), self._release(connection)))

    def _release(self, connection: Link) -> Link:
        self._selector.unregister(connection)
        del self._deadlines[connection]
        return connection
