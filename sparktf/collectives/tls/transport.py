"""Sums and gathers over TLS. Starts no TensorFlow server.

A message is a `Call` and then the bytes of plain arrays. Both ends work out its length alone.
"""

import select
import ssl
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from sparktf.cluster.protocol import PeerLostError
from sparktf.cluster.worker import Worker
from sparktf.collectives.calls import CALL_BYTES, Call, check_same_call
from sparktf.collectives.rounds import Rounds
from sparktf.collectives.tls.door import Door
from sparktf.collectives.tls.meeting import Meeting
from sparktf.collectives.transport import ArrayTransport

# Sending and receiving take turns in such amounts, which stay in the processor's cache.
_TURN_BYTES = 1 << 18
_RECORD_BYTES = 1 << 14


class TlsTransport(ArrayTransport):
    name = "TLS"

    def __init__(self, meeting: Meeting, door: Door) -> None:
        super().__init__(meeting.rank, len(meeting.addresses))
        self._door, self._links = door, meeting.connect(door)
        self._rounds = Rounds(self.rank, self.size, self._swap)
        self._call = b""

    @classmethod
    def start(cls, worker: Worker, credentials: str) -> "TlsTransport":
        addresses = worker.join()
        meeting = Meeting(worker.attempt_name, worker.rank, addresses, worker.timeout, credentials)
        door = meeting.open_door()
        worker.announce_listening()
        return cls(meeting, door)

    def sum_array(self, array: np.ndarray) -> np.ndarray:
        with self._calling("sum", array):
            return self._rounds.sum(array)

    def gather_array(self, vector: np.ndarray) -> np.ndarray:
        with self._calling("gather", vector):
            return self._rounds.gather(vector)

    def close(self) -> None:
        self._door.close()
        for link in self._links.values():
            link.close()

    @contextmanager
    def _calling(self, operation: str, array: np.ndarray) -> Iterator[None]:
        self._call = Call.on(self.step, operation, array).pack()
        try:
            yield
        except BaseException:
            self.close()  # which tells the peers at once, and they tell theirs
            raise

    def _swap(
        self, to: int, outgoing: list[np.ndarray], source: int, incoming: list[np.ndarray]
    ) -> None:
        """Both at once: with full buffers, two ranks that only sent would wait for each other."""
        theirs = bytearray(CALL_BYTES)
        unsent, unfilled = _views(outgoing), _views(incoming)
        is_short = bool(unsent) and len(unsent[0]) <= _RECORD_BYTES - CALL_BYTES
        unsent.appendleft(memoryview(self._call + unsent.popleft() if is_short else self._call))
        head = deque([memoryview(theirs)])
        while unsent or head or unfilled:
            has_moved = bool(unsent) and self._send(to, unsent)
            if head:
                has_moved |= self._receive(source, head)
                if not head:
                    check_same_call(self._call, source, bytes(theirs))
            if unfilled and not head:
                has_moved |= self._receive(source, unfilled)
            if not has_moved:
                self._wait(to if unsent else None, source if head or unfilled else None)

    def _send(self, peer: int, pieces: deque[memoryview]) -> bool:
        try:
            count = self._links[peer].send(pieces[0][:_TURN_BYTES])
        except ssl.SSLWantWriteError:
            return False
        except OSError as error:
            raise _lost(peer, error) from None
        _consume(pieces, count)
        return True

    def _receive(self, peer: int, pieces: deque[memoryview]) -> bool:
        link, received = self._links[peer], 0
        try:
            while pieces and received < _TURN_BYTES:
                count = link.recv_into(pieces[0][:_RECORD_BYTES])
                if not count:
                    raise ConnectionResetError("it was closed")
                _consume(pieces, count)
                received += count
        except ssl.SSLWantReadError:
            pass
        except OSError as error:
            raise _lost(peer, error) from None
        return received > 0

    def _wait(self, to: int | None, source: int | None) -> None:
        ready = select.poll()
        for peer in {to, source}:
            if peer is not None:
                events = select.POLLOUT * (peer == to) | select.POLLIN * (peer == source)
                ready.register(self._links[peer], events)
        ready.poll()


def _views(arrays: list[np.ndarray]) -> deque[memoryview]:
    return deque(each.view(np.uint8).data for each in arrays if each.size)


def _consume(pieces: deque[memoryview], count: int) -> None:
    if count == len(pieces[0]):
        pieces.popleft()
    else:
        pieces[0] = pieces[0][count:]


def _lost(peer: int, error: OSError) -> PeerLostError:
    return PeerLostError(f"The connection to rank {peer} broke: {error}.")
