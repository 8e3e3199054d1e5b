"""A port on which a later listener gets only the connections that its first holder makes."""

import ctypes
import errno
import select
import socket
import struct
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from sparktf.cluster.addresses import PortTakenError

_LOOPBACKS = {socket.AF_INET6: "::1", socket.AF_INET: "127.0.0.1"}
_ATTACH_REUSEPORT_CBPF = 51
# Classic BPF. What a program returns is a listener's place in the order in which they came.
_LOAD = {1: 0x30, 2: 0x28, 4: 0x20}  # by the number of bytes
_JUMP_IF_EQUAL, _RETURN = 0x15, 0x06
_IP_HEADER = 0xFFF00000  # SKF_NET_OFF
_TRIAL_CONNECTIONS = 24  # a kernel that ignores the program deals them out at random
_SECONDS = 5

_Field = tuple[int, int, int]  # of a packet: its offset, its number of bytes, and a value


class GuardError(Exception):
    """This host cannot guard a port."""


class GuardedPort:
    """A shared port whose connections reach a later listener only through `connect_behind`.

    It has a listener for each address family, since TensorFlow may choose either.
    """

    def __init__(self, listeners: Sequence[socket.socket]) -> None:
        self.listeners = listeners
        self.number: int = listeners[0].getsockname()[1]
        self._steering = threading.Lock()

    @classmethod
    def open(cls, number: int = 0) -> "GuardedPort":
        """Listens on port `number`, or raises GuardError if this host cannot guard a port.

        It first tries, on another port, whether this kernel steers connections as it is told.
        """
        if sys.platform != "linux":
            raise GuardError("that takes Linux")
        try:
            with closing(cls._listen(0)) as trial:
                trial._check()
            return cls._listen(number)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise PortTakenError(str(error)) from None
            raise GuardError(f"the kernel refuses it ({error})") from None

    @classmethod
    def _listen(cls, number: int) -> "GuardedPort":
        listeners: list[socket.socket] = []
        with ExitStack() as on_failure:
            for family in filter(_has_family, _LOOPBACKS):
                listener = on_failure.enter_context(_new_socket(family))
                # The first is bound unshared, or it might join another job of the same user.
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, bool(listeners))
                listener.bind(("", number))
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
                listener.listen(socket.SOMAXCONN)
                _steer(listener, None)
                listeners.append(listener)
                number = listener.getsockname()[1]
            on_failure.pop_all()
        return cls(listeners)

    @property
    def families(self) -> list[socket.AddressFamily]:
        """The address families in which this host can reach itself."""
        return [each.family for each in self.listeners if _has_loopback(each.family)]

    def connect_behind(self, family: socket.AddressFamily) -> socket.socket:
        """Connects to the later listener on this port, which is TensorFlow's.

        If that is not there, or is of another family, one of our own listeners gets the connection.
        """
        (listener,) = (each for each in self.listeners if each.family == family)
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(family))
            connection.settimeout(_SECONDS)
            connection.bind((_LOOPBACKS[family], 0))
            # Nobody else can send from that port while this socket holds it.
            with self._steering:
                _steer(listener, connection.getsockname()[1])
                try:
                    connection.connect((_LOOPBACKS[family], self.number))
                finally:
                    _steer(listener, None)
            on_failure.pop_all()
        return connection

    def close(self) -> None:
        """Closes this process's listeners.

        A later listener then gets every connection, unless another process has these open.
        """
        for listener in self.listeners:
            listener.close()

    def _check(self) -> None:
        """Raises unless the kernel steers connections.

        A listener of its own stands in for TensorFlow's.
        """
        families = self.families
        for family in families:
            with _new_socket(family) as later:
                later.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
                later.bind(("", self.number))
                later.listen(socket.SOMAXCONN)
                for other in families * _TRIAL_CONNECTIONS:
                    socket.create_connection((_LOOPBACKS[other], self.number), _SECONDS).close()
                if _has_caller(later, seconds=0):
                    raise GuardError("the kernel does not steer a shared port's connections")
                with self.connect_behind(family):
                    if not _has_caller(later, _SECONDS):
                        raise GuardError("the kernel lets nothing through a steered port")


def _steer(listener: socket.socket, source_port: int | None) -> None:
    """Sends connections from loopback's `source_port` to the second listener on the port.

    `listener` gets all others.
    """
    code = []
    if source_port is not None:
        fields = _fields_from_loopback(listener.family, source_port)
        for at, (offset, size, value) in enumerate(fields):
            to_last_line = 2 * (len(fields) - at) - 1
            code.append((_LOAD[size], 0, 0, _IP_HEADER + offset))
            code.append((_JUMP_IF_EQUAL, 0, to_last_line, value))
        code.append((_RETURN, 0, 0, 1))
    code.append((_RETURN, 0, 0, 0))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    pointer = struct.pack("HP", len(code), ctypes.addressof(program))
    listener.setsockopt(socket.SOL_SOCKET, _ATTACH_REUSEPORT_CBPF, pointer)


def _fields_from_loopback(family: socket.AddressFamily, source_port: int) -> list[_Field]:
    """Lists the fields by which a packet from this port of loopback is recognised.

    They are the version, a header without options, the source's address, and then its port.
    """
    if family == socket.AF_INET:
        return [(0, 1, 0x45), (12, 4, 0x7F000001), (20, 2, source_port)]
    address = [(8, 4, 0), (12, 4, 0), (16, 4, 0), (20, 4, 1)]
    return [(0, 1, 0x60), (6, 1, socket.IPPROTO_TCP), *address, (40, 2, source_port)]


def _new_socket(family: socket.AddressFamily) -> socket.socket:
    """Makes a socket as gRPC makes its own. Only listeners that are alike share a program."""
    made = socket.socket(family)
    if family == socket.AF_INET6:
        made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    return made


def _has_family(family: socket.AddressFamily) -> bool:
    try:
        socket.socket(family).close()
    except OSError as error:
        if error.errno != errno.EAFNOSUPPORT:
            raise
        return False
    return True


def _has_loopback(family: socket.AddressFamily) -> bool:
    with suppress(OSError), socket.socket(family) as trial:
        trial.bind((_LOOPBACKS[family], 0))
        return True
    return False


def _has_caller(listener: socket.socket, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    return bool(waiting.poll(1000 * seconds))
