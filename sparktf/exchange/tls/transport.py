"""Sums and gathers over TLS. Starts no TensorFlow server.

A message is a `Call` and then the bytes of plain arrays. Both ends work out its length alone.
"""

import select
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from sparktf.cluster.protocol import PeerLostError
from sparktf.cluster.tls.link import Link
from sparktf.cluster.tls.listener import Listener
from sparktf.cluster.worker import Worker
from sparktf.exchange.calls import CALL_BYTES, Call, check_same_call
from sparktf.exchange.rounds import Rounds
from sparktf.exchange.tls.mesh import Mesh
from sparktf.exchange.transport import NetworkTransport


class TlsTransport(NetworkTransport):
    name = "TLS"

    def __init__(self, mesh: Mesh, listener: Listener) -> None:
        super().__init__(mesh.rank, len(mesh.addresses))
        self._mesh, self._listener, self._links = mesh, listener, mesh.connect(listener)
        self._rounds = Rounds(self.rank, self.size, self._swap)
        self._call = b""

    @classmethod
    def start(cls, worker: Worker) -> "TlsTransport":
        addresses, credentials = worker.join(), worker.key.credentials
        mesh = Mesh(worker.group_name, worker.rank, addresses, worker.timeout, credentials)
        listener = mesh.listen()
        worker.announce_listening()
        return cls(mesh, listener)

    def subgroup(self, ranks: Sequence[int]) -> "TlsTransport":
        mesh = self._mesh.among(ranks)
        self._listener.expect(mesh.callers)  # one that calls too early tries again
        return TlsTransport(mesh, self._listener)

    def sum(self, array: np.ndarray) -> np.ndarray:
        with self._calling("sum", array):
            return self._rounds.sum(array)

    def gather(self, vector: np.ndarray) -> np.ndarray:
        with self._calling("gather", vector):
            return self._rounds.gather(vector)

    def close(self) -> None:
        self._listener.close()
        self._close_links()

    def _close_links(self) -> None:
        for link in self._links.values():
            link.close()

    @contextmanager
    def _calling(self, operation: str, array: np.ndarray) -> Iterator[None]:
        self._call = Call.on(self.step, operation, array).pack()
        try:
            yield
        except BaseException:
            # That tells the peers at once, and they tell theirs. A closed listener would have the
            # supervisors report a lost neighbour, perhaps ahead of the cause.
            self._close_links()
            raise

    def _swap(
        self, to: int, outgoing: list[np.ndarray], source: int, incoming: list[np.ndarray]
    ) -> None:
        """Sends `outgoing` to rank `to` while it fills `incoming` from rank `source`.

        It does both at once: with full buffers, two ranks that only sent would wait for each other.
        """
        sender, receiver, theirs = self._links[to], self._links[source], bytearray(CALL_BYTES)
        unsent, unfilled = _views(outgoing), _views(incoming)
        unsent.appendleft(memoryview(self._call))
        head, is_sent = deque([memoryview(theirs)]), False
        while True:
            try:
                peer = to
                is_sent = is_sent or sender.send(unsent)
                peer = source
                if head:
                    receiver.receive(head)
                if not head:
                    check_same_call(self._call, source, bytes(theirs))
                    receiver.receive(unfilled)
            except OSError as error:
                raise PeerLostError(f"The connection to rank {peer} broke: {error}.") from None
            if is_sent and not (head or unfilled):
                return
            _wait(None if is_sent else sender, receiver if head or unfilled else None)


def _wait(sender: Link | None, receiver: Link | None) -> None:
    ready = select.poll()
    if sender:
        ready.register(sender, select.POLLOUT)
    if receiver:
        ready.register(receiver, select.POLLIN | (select.POLLOUT if receiver is sender else 0))
    ready.poll()


def _views(arrays: list[np.ndarray]) -> deque[memoryview]:
    return deque(each.view(np.uint8).data for each in arrays if each.size)
