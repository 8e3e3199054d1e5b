"""Workers' addresses. It imports nothing, so that the relay starts quickly and stays small."""

LOOPBACK = "127.0.0.1"


class PortTakenError(Exception):
    """Raised by a job that could not listen on its address."""


def host_and_port(address: str) -> tuple[str, int]:
    """Splits an address into the host and the port that a socket takes.

    An IPv6 host is in brackets in an address, and without them for a socket.
    """
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
