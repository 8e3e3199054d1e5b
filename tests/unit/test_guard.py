"""The guarded port and its proxy, with plain listeners in place of TensorFlow's."""

import base64
import select
import socket
import threading
from contextlib import closing, suppress
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparktf.cluster.addresses import PortTakenError
from sparktf.cluster.guard import port as guarding
from sparktf.cluster.guard.port import GuardedPort, GuardError
from sparktf.cluster.guard.proxy import Proxy, connect_as_grpc_would

pytestmark = pytest.mark.timeout(60)
LOGIN = "job:secret"
AUTHORIZED = b"Proxy-Authorization: Basic " + base64.b64encode(LOGIN.encode()) + b"\r\n"


@pytest.fixture
def port():
    with closing(GuardedPort.open()) as opened:
        yield opened


def later_listener(port, family):
    both = {"dualstack_ipv6": True} if family == socket.AF_INET6 else {}
    return socket.create_server(("", port.number), family=family, reuse_port=True, **both)


def has_caller(listener):
    return bool(select.select([listener], [], [], 0)[0])


def test_a_later_listener_of_either_family_gets_only_what_is_passed_on(port):
    hosts = ["127.0.0.1", "127.0.0.2", *["::1"] * (socket.AF_INET6 in port.families)]
    for family in port.families:
        with later_listener(port, family) as later:
            for host in hosts * 30:
                socket.create_connection((host, port.number)).close()
            assert not has_caller(later)
            with port.connect_behind(family) as own, later.accept()[0] as accepted:
                assert accepted.getpeername()[1] == own.getsockname()[1]


def test_a_source_port_is_let_through_only_once(port):
    with later_listener(port, socket.AF_INET) as later:
        with port.connect_behind(socket.AF_INET) as own:
            source = own.getsockname()
            later.accept()[0].close()
            own.recv(1)  # the other end has closed first, so this one's port is free at once
        socket.create_connection(("127.0.0.2", port.number), source_address=source).close()
        assert not has_caller(later)


def test_a_kernel_that_ignores_the_program_is_found_out(monkeypatch):
    monkeypatch.setattr(guarding, "_steer", lambda listener, source_port: None)
    with pytest.raises(GuardError, match="does not steer"):
        GuardedPort.open()


def test_a_kernel_that_lacks_the_option_is_found_out(monkeypatch):
    monkeypatch.setattr(guarding, "_ATTACH_REUSEPORT_CBPF", 9999)
    with pytest.raises(GuardError, match="the kernel refuses it"):
        GuardedPort.open()


def test_two_jobs_never_share_a_port(port):
    with pytest.raises(PortTakenError):
        GuardedPort.open(port.number)


class Proxied:
    """A proxy whose every tunnel leads to one server, which greets and hangs up."""

    def __init__(self):
        self.asked, self.server = [], socket.create_server(("127.0.0.1", 0))
        self.proxy = Proxy(socket.create_server(("127.0.0.1", 0)), LOGIN, self._connect)
        self.address = self.proxy.socket.getsockname()
        threading.Thread(target=partial(self.proxy.serve_forever, 0.01), daemon=True).start()

    def _connect(self, address):
        self.asked.append(address)
        far = socket.create_connection(self.server.getsockname())
        with self.server.accept()[0] as near:
            near.sendall(b"hello")
        return far

    def reply_to(self, message):
        reply = b""
        with suppress(OSError), socket.create_connection(self.address, 10) as client:
            client.sendall(message)
            if AUTHORIZED not in message:
                client.shutdown(socket.SHUT_WR)
            while data := client.recv(1000):
                reply += data
        return reply

    def close(self):
        self.proxy.shutdown()
        self.proxy.server_close()
        self.server.close()


@pytest.fixture(scope="module")
def proxied():
    with closing(Proxied()) as started:
        yield started


_PIECES = [b"CONNECT ", b"GET ", b"a:1", b" HTTP/1.0", b" HTTP/1.1", b"\r\n", b"\r\n\r\n", b"\0"]
_PIECES += [b"Proxy-Authorization: ", b"Basic ", AUTHORIZED[:-5] + b"\r\n", b"\xff", b"a" * 70_000]


@settings(max_examples=300)
@given(st.sampled_from([b"", b"CONNECT a:1 HTTP/1.0\r\n"]), st.data())
def test_nothing_but_the_login_opens_a_tunnel(proxied, start, data):
    pieces = data.draw(st.lists(st.sampled_from(_PIECES) | st.binary(max_size=9), max_size=12))
    proxied.asked.clear()
    assert b"hello" not in proxied.reply_to(start + b"".join(pieces))
    assert not proxied.asked
    request = b"CONNECT a:1 HTTP/1.0\r\n" + AUTHORIZED + b"\r\n"
    assert proxied.reply_to(request) == b"HTTP/1.0 200 OK\r\n\r\nhello"


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({}, True),
        ({"no_proxy": "example.org,10.0.0.0/8,"}, True),
        ({"no_proxy": "example.org, 127.0.0.1"}, False),
        ({"no_proxy": "127.0.0.0/8"}, False),
        ({"no_proxy": "127.0.0.1", "no_grpc_proxy": "other"}, True),
        ({"grpc_proxy": ""}, False),
    ],
)
def test_other_clients_keep_the_route_that_their_variables_give(proxied, variables, is_proxied):
    environment = {"https_proxy": f"http://{LOGIN}@127.0.0.1:{proxied.address[1]}", **variables}
    proxied.asked.clear()
    with socket.create_server(("127.0.0.1", 0)) as target:
        address = f"127.0.0.1:{target.getsockname()[1]}"
        connect_as_grpc_would(address, environment).close()
        assert (proxied.asked, has_caller(target)) == ([address] * is_proxied, not is_proxied)
