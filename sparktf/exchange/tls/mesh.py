"""Connects a worker with its peers. Of each pair, the lower rank calls the higher."""

import errno
import socket
import ssl
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sparktf.cluster.addresses import PortTakenError, host_and_port
from sparktf.cluster.protocol import PeerLostError
from sparktf.cluster.tls.contexts import context_for
from sparktf.cluster.tls.link import Link
from sparktf.cluster.tls.listener import Listener, call
from sparktf.errors import SparkTFError
from sparktf.exchange.rounds import peers_of

_KEEPALIVE_PROBES = 3
_LONGEST_KEEPALIVE_SECONDS = 32767


@dataclass(frozen=True)
class Mesh:
    name: str  # of this start, so that a worker that is left from an earlier one is no peer
    rank: int
    addresses: Sequence[str]
    timeout: float
    credentials: str = field(repr=False)

    def listen(self) -> Listener:
        context = context_for(self.credentials, is_server=True)
        return Listener(_listen(self.addresses[self.rank]), context, self.callers)

    @property
    def callers(self) -> dict[bytes, int]:
        """The ranks of the peers that will call this worker, by the greeting that each sends."""
        return {self._greeting(peer, self.rank): peer for peer in self._peers if peer < self.rank}

    def among(self, ranks: Sequence[int]) -> "Mesh":
        addresses = [self.addresses[rank] for rank in ranks]
        name = f"{self.name} subgroup"
        return replace(self, name=name, rank=ranks.index(self.rank), addresses=addresses)

    def connect(self, listener: Listener) -> dict[int, Link]:
        """Calls the higher peers, waits for the lower ones, and returns the links by rank.

        A peer that cannot call in reports that itself.
        """
        context = context_for(self.credentials, is_server=False)
        links = {peer: self._call(peer, context) for peer in self._peers if peer > self.rank}
        links.update([listener.admitted.get() for peer in self._peers if peer < self.rank])
        for link in links.values():
            self._tune(link.socket)
        return links

    @property
    def _peers(self) -> set[int]:
        return peers_of(self.rank, len(self.addresses))

    def _greeting(self, caller: int, called: int) -> bytes:
        return f"{self.name} {caller} {called}".encode()

    def _call(self, peer: int, context: ssl.SSLContext) -> Link:
        greeting, address = self._greeting(self.rank, peer), self.addresses[peer]
        try:
            return call(address, context, greeting, self.timeout, retry_for=self.timeout)
        except OSError as error:
            raise PeerLostError(
                f"It could not reach rank {peer} at {address} for timeout={self.timeout:g} s "
                f"({error}). Workers must be able to connect to each other on any port."
            ) from None

    def _tune(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        # A peer may be busy for any time. Only its host, which answers these, must not be silent.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if sys.platform == "linux":
            pause = min(int(self.timeout / _KEEPALIVE_PROBES) + 1, _LONGEST_KEEPALIVE_SECONDS)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, pause)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, pause)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, _KEEPALIVE_PROBES)


def _listen(address: str) -> socket.socket:
    """Opens a listening socket on this address alone."""
    family = socket.AF_INET6 if address.startswith("[") else socket.AF_INET
    try:
        return socket.create_server(host_and_port(address), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortTakenError(str(error)) from None
        raise SparkTFError(
            f"It cannot listen on {address}, under which Spark knows its executor ({error}). Set "
            "SPARK_LOCAL_HOSTNAME on that host to an address of its own that the others can reach."
        ) from None
