"""The relay: `python -m sparktf.cluster.guard.relay`, started by a worker.

It is a process of its own, because TensorFlow holds Python's lock while it waits for its peers.
"""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field
from itertools import cycle

from sparktf.cluster import lifeline
from sparktf.cluster.addresses import LOOPBACK, host_and_port
from sparktf.cluster.guard.forwarding import CHUNK_BYTES, Connection, carry
from sparktf.cluster.guard.port import GuardedPort
from sparktf.cluster.guard.proxy import CONNECT_SECONDS, Proxy, connect_as_grpc_would
from sparktf.cluster.tls.contexts import context_for
from sparktf.cluster.tls.link import Link
from sparktf.cluster.tls.listener import Listener, call

_LATE_PEER_SECONDS = 2  # gRPC would wait a second before it tried a peer again
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25
# If the worker's copy of the port closed and the relay died, TensorFlow would get every connection.
_held_until_exit: list[object] = []


@dataclass(frozen=True)
class Peers:
    name: str  # of this start, so that a worker that is left from an earlier one is no peer
    rank: int
    addresses: Sequence[str]
    credentials: str = field(repr=False)

    def greeting(self, called: int) -> bytes:
        return f"{self.name} strategy {called}".encode()


def start(port: GuardedPort, peers: Peers) -> None:
    """Has a TensorFlow server that starts later, here or in a child, listen and call through it.

    This process must lead its process group, which ends if the relay does.
    """
    login, (watching, watched) = f"sparktf:{secrets.token_hex(16)}", os.pipe()
    with socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN) as proxy:
        numbers = [each.fileno() for each in (proxy, *port.listeners)]
        relay = subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, numbers)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[*numbers, watched],
            text=True,
        )
        proxy_port = proxy.getsockname()[1]
    lifeline.end_group_when_closed(watching)
    os.close(watched)
    print(json.dumps([login, asdict(peers)]), file=relay.stdin, flush=True)
    _held_until_exit.extend([port, relay])
    os.environ.update(
        TF_GRPC_REUSE_PORT="true",
        grpc_proxy=f"http://{login}@{LOOPBACK}:{proxy_port}",
        no_grpc_proxy="sparktf.invalid",  # older versions take an empty one to match every host
    )


class _Relay:
    def __init__(self, port: GuardedPort, peers: Peers) -> None:
        self._port, self._peers = port, peers
        self._ranks = {host_and_port(each): rank for rank, each in enumerate(peers.addresses)}
        self._as_client = context_for(peers.credentials, is_server=False)

    def connect(self, address: str) -> Connection:
        rank = self._ranks.get(host_and_port(address))
        if rank is None:
            return connect_as_grpc_would(address, os.environ)
        greeting = self._peers.greeting(rank)
        return call(address, self._as_client, greeting, CONNECT_SECONDS, _LATE_PEER_SECONDS)

    def admit(self, listening: socket.socket) -> None:
        context, rank = context_for(self._peers.credentials, is_server=True), self._peers.rank
        listener = Listener(listening, context, {self._peers.greeting(rank): rank}, once=False)
        while True:
            _, link = listener.admitted.get()
            threading.Thread(target=self._pass_on, args=(link,), daemon=True).start()

    def _pass_on(self, link: Link) -> None:
        with closing(link), suppress(OSError):
            link.socket.settimeout(CONNECT_SECONDS)
            carry(link, self._connect_to_tensorflow(link.recv(CHUNK_BYTES)))

    def _connect_to_tensorflow(self, first: bytes) -> socket.socket:
        """Connects to TensorFlow, sends it the `first` bytes, and returns the connection.

        Until TensorFlow listens, the bytes reach the relay's own listener, which hangs up on them.
        """
        began, families = time.monotonic(), cycle(self._port.families)
        while (waited := time.monotonic() - began) < CONNECT_SECONDS:
            with ExitStack() as on_failure, suppress(OSError):
                connection = on_failure.enter_context(self._port.connect_behind(next(families)))
                connection.sendall(first)
                connection.settimeout(None)
                if connection.recv(1, socket.MSG_PEEK):
                    on_failure.pop_all()
                    return connection
            time.sleep(min(max(waited / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        raise TimeoutError


def main(proxy_number: int, *numbers: int) -> None:
    login, peers = json.loads(input())
    port = GuardedPort([socket.socket(fileno=each) for each in numbers])
    relay = _Relay(port, Peers(**peers))
    proxy = Proxy(socket.socket(fileno=proxy_number), login, relay.connect)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    for listening in port.listeners:
        threading.Thread(target=relay.admit, args=(listening,), daemon=True).start()
    sys.stdin.read()
    os.killpg(0, signal.SIGKILL)  # a server in a child of the worker must not outlive the guard


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
