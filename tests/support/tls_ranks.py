"""Ranks that are threads, joined by TLS on loopback."""

from contextlib import ExitStack, closing
from multiprocessing.pool import ThreadPool

from sparktf.cluster.keys import Key
from sparktf.exchange.tls.mesh import Mesh
from sparktf.exchange.tls.transport import TlsTransport
from tests.support.servers import free_port

KEY = Key.new()


def meshes(size):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(size)]
    return [Mesh("a fit", rank, addresses, 20, KEY.credentials) for rank in range(size)]


def run(plans, work, once_open=lambda: None):
    """What each rank returned or raised."""
    listeners = [each.listen() for each in plans]
    once_open()
    # This pool does not wait for its threads, so a test's time limit holds even if they hang.
    with ExitStack() as stack, ThreadPool(len(plans)) as pool:

        def one(mesh, opened):
            try:
                return work(stack.enter_context(closing(TlsTransport(mesh, opened))))
            except Exception as error:
                return error

        return pool.starmap(one, zip(plans, listeners, strict=True), chunksize=1)
