"""A listening port that admits the peers that it expects and drops all others, and a call to it."""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from sparktf.cluster.addresses import host_and_port
from sparktf.cluster.tls.link import Link

PATIENCE_SECONDS = 10.0
MOST_WAITING = 64
_TICK_SECONDS = 0.5
_RETRY_SECONDS = 0.01


def call(
    address: str, context: ssl.SSLContext, greeting: bytes, timeout: float, retry_for: float
) -> Link:
    """Connects to a `Listener` that expects this greeting, or raises the last try's OSError."""
    deadline = time.monotonic() + retry_for
    while True:
        try:
            return _greet(host_and_port(address), context, greeting, timeout)
        except OSError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)


def _greet(
    address: tuple[str, int], context: ssl.SSLContext, greeting: bytes, timeout: float
) -> Link:
    with ExitStack() as on_failure:
        link = Link(on_failure.enter_context(socket.create_connection(address, timeout)), context)
        link.say(greeting)
        # In TLS 1.3 only an answer shows that the other end has accepted this one.
        if link.hear() != greeting:
            raise ConnectionRefusedError("it was not let in")
        on_failure.pop_all()
    return link


class Listener:
    """Accepts TLS connections in a thread, and admits those with an expected greeting.

    It stays open, since a neighbour's supervisor takes a closed port for a dead worker.
    """

    def __init__(
        self,
        listener: socket.socket,
        context: ssl.SSLContext,
        expected: Mapping[bytes, int],
        once: bool = True,
    ) -> None:
        """`expected` maps each greeting that is admitted to the rank of its caller.

        With `once`, a greeting admits only the first caller that sends it.
        """
        self._once = once
        self.admitted: SimpleQueue[tuple[int, Link]] = SimpleQueue()
        self._listener, self._context, self._expected = listener, context, dict(expected)
        self._deadlines: dict[Link, float] = {}  # the oldest first
        self._selector = selectors.DefaultSelector()
        self._closed = threading.Event()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)
        threading.Thread(target=self._serve, daemon=True, name="sparktf-listener").start()

    def expect(self, more: Mapping[bytes, int]) -> None:
        self._expected.update(more)

    def close(self) -> None:
        self._closed.set()

    def _serve(self) -> None:
        """Accepts callers and reads their greetings, until the listener is closed.

        It never waits for one connection, so a silent one holds nobody up.
        """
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
            rank = self._expected.pop(greeting) if self._once else self._expected[greeting]
            self.admitted.put((rank, self._release(connection)))

    def _release(self, connection: Link) -> Link:
        self._selector.unregister(connection)
        del self._deadlines[connection]
        return connection
