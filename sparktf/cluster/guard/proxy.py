"""The proxy through which a worker's gRPC calls go out: to its peers over TLS.

A script's other gRPC clients find it in the environment too. They get the route that they would
have had without it.
"""

import base64
import hmac
import http.client
import ipaddress
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import unquote, urlsplit

from sparktf.cluster.addresses import host_and_port
from sparktf.cluster.guard.forwarding import Connection, carry

CONNECT_SECONDS = 20  # as in gRPC


class Proxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(
        self, listener: socket.socket, login: str, connect: Callable[[str], Connection]
    ) -> None:
        """`login` keeps the host's other users out. `connect` takes a host and port."""
        super().__init__(listener.getsockname(), _Request, bind_and_activate=False)
        self.socket.close()
        self.socket, self.authorization, self.connect = listener, _authorization(login), connect

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Prints nothing, since a stranger's connection does not belong in the job's output."""


class _Request(BaseHTTPRequestHandler):
    server: Proxy
    timeout = 10
    rbufsize = 0  # what follows the request is not for this parser

    def do_CONNECT(self) -> None:
        given = self.headers.get("Proxy-Authorization", "")
        if not hmac.compare_digest(given.encode(), self.server.authorization.encode()):
            self.send_error(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED)
            return
        try:
            far = self.server.connect(self.path)
        except (OSError, ValueError, http.client.HTTPException):
            self.send_error(HTTPStatus.BAD_GATEWAY)
            return
        self.close_connection = True
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        carry(self.connection, far)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since the client reports what fails."""


def connect_as_grpc_would(address: str, environment: Mapping[str, str]) -> socket.socket:
    host, port = host_and_port(address)
    names = ("grpc_proxy", "https_proxy", "http_proxy")
    proxy = urlsplit(next((environment[each] for each in names if each in environment), ""))
    excluded = environment.get("no_grpc_proxy", environment.get("no_proxy", "")).split(",")
    if proxy.scheme != "http" or any(_covers(each.strip(), host) for each in excluded):
        return socket.create_connection((host, port), CONNECT_SECONDS)
    login = unquote(proxy.netloc.rpartition("@")[0])
    tunnel = http.client.HTTPConnection(proxy.hostname or "", proxy.port or 443, CONNECT_SECONDS)
    tunnel.set_tunnel(host, port, {"Proxy-Authorization": _authorization(login)} if login else {})
    tunnel.connect()
    return tunnel.sock


def _covers(entry: str, host: str) -> bool:
    """Whether an entry of `no_proxy` is a range with that address, or a domain with that name."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    return bool(entry) and f".{host.lower()}".endswith(f".{entry.lower().lstrip('.')}")


def _authorization(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"
