"""A worker's address, and the watch on its neighbour's.

Collectives wait for ever on a cut link, and in shared memory on a dead peer too. So each rank's
supervisor keeps a connection to the next rank's port.
"""

import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from sparktf.cluster.addresses import host_and_port
from sparktf.cluster.protocol import Event, failure


def own_host(spark_address: str, environment: Mapping[str, str]) -> str:
    """Returns the host at which other executors reach this one, in brackets if it is IPv6.

    Spark knows the address that the driver sees, which is the node's where pods are masqueraded.
    """
    host = environment.get("SPARK_EXECUTOR_POD_IP") or spark_address
    if host.startswith("["):
        return host.partition("]")[0] + "]"
    return f"[{host}]" if host.count(":") > 1 else host.partition(":")[0]


def reserve_port(host: str) -> socket.socket:
    """Binds a free port without listening, so that nobody else gets it while the worker starts."""
    reservation = socket.socket(socket.AF_INET6 if host.startswith("[") else socket.AF_INET)
    reservation.bind(("", 0))
    return reservation


class NeighbourWatch:
    def __init__(self, rank: int, address: str, timeout: float, seconds: float) -> None:
        """`rank` and `address` are the neighbour's. A new connection is made every `seconds`."""
        self.failure: Event | None = None
        self._rank, self._address, self._timeout, self._seconds = rank, address, timeout, seconds
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True, name="sparktf-neighbour").start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        seen, has_answered = time.monotonic(), False
        while self.failure is None and not self._closed.wait(0.05):
            try:
                connection = socket.create_connection(host_and_port(self._address), self._seconds)
            except OSError as error:
                if has_answered and isinstance(error, ConnectionRefusedError):
                    self.failure = failure("peer", f"lost contact with rank {self._rank}.")
                elif time.monotonic() - seen > self._timeout:
                    self.failure = self._unreachable(error)
                continue
            with connection, suppress(OSError):  # a process that dies closes it at once
                while connection.recv(1 << 12) and not self._closed.is_set():
                    pass
            seen, has_answered = time.monotonic(), True

    def _unreachable(self, error: OSError) -> Event:
        return failure(
            "lost",
            f"could not reach rank {self._rank} at {self._address} for timeout={self._timeout:g} s "
            f"({error}). Workers must be able to connect to each other on any port.",
        )
