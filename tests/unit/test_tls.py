"""The TLS transport on loopback, between ranks that are threads, with clients of the test's own."""

import socket
import ssl
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from sparktf import SparkTFError
from sparktf.backends.tensorflow.collectives import connecting
from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.cluster.addresses import PortTakenError, host_and_port
from sparktf.cluster.keys import Key
from sparktf.cluster.protocol import PeerLostError
from sparktf.cluster.tls import listener
from sparktf.cluster.tls.contexts import context_for
from sparktf.exchange.by_machine import with_shared_memory
from sparktf.exchange.collectives import Collectives
from tests.support.tls_ranks import KEY, meshes, run

pytestmark = pytest.mark.timeout(60)
LARGE = 1_000_003


def add_ones(transport):
    return transport.sum(np.ones(3)).tolist()


@pytest.mark.parametrize("size", [2, 3, 9])
def test_arrays_of_every_size_and_type_arrive(size):
    cases = [
        ((), "float64"),
        ((0, 2), "float32"),
        ((3, 5), ml_dtypes.bfloat16),
        ((LARGE,), "int64"),
    ]
    cases += [((length,), "int8") for length in (16343, 16344, 16345, 16384, 1 << 18)]
    random = np.random.default_rng(0)
    given = [random.integers(0, 9, (size, *shape)).astype(dtype) for shape, dtype in cases]

    def work(transport):
        for each in given:
            total = transport.sum(each[transport.rank, ...])
            assert (total.shape, total.dtype) == (each.shape[1:], each.dtype)
            assert total.tobytes() == each.sum(0, each.dtype).tobytes()
            rows = transport.gather(each[transport.rank].ravel())
            assert rows.tobytes() == each.tobytes()
        return Collectives(transport).broadcast(np.array([transport.rank + 0.5])).tolist()

    assert run(meshes(size), work) == [[0.5]] * size


def later_step(transport):
    transport.count_steps(1)
    return transport.sum(np.ones(3))


SLIPS = {
    "a sum of 3 float64 values after step 1": later_step,
    "a sum of 3 int64": lambda transport: transport.sum(np.ones(3, "int64")),
    f"a sum of {LARGE}": lambda transport: transport.sum(np.ones(LARGE)),
    "a sum of 0": lambda transport: transport.sum(np.ones(0)),
    "a gather of 3": lambda transport: transport.gather(np.ones(3)),
}


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize(("size", "shares_memory"), [(2, False), (5, False), (3, True)])
def test_no_rank_gets_a_sum_if_one_is_out_of_step(size, shares_memory, slip):
    def work(network):
        transport = with_shared_memory(network) if shares_memory else network
        return SLIPS[slip](transport) if transport.rank == 1 else add_ones(transport)

    results = run(meshes(size), work)

    assert {type(each) for each in results} <= {SparkTFError, PeerLostError}
    assert any("out of step" in str(each) and slip in str(each) for each in results)


def test_all_notice_a_peer_that_is_gone():
    results = run(meshes(7), lambda each: each.close() if each.rank == 0 else add_ones(each))

    assert list(map(type, results[1:])) == [PeerLostError] * 6


def test_a_failure_inside_a_graph_comes_out_as_itself(monkeypatch):
    monkeypatch.setattr(
        connecting, "_collectives", lambda worker: TensorCollectives(worker.transport)
    )

    def work(transport):
        if transport.rank == 0:
            return transport.close()
        worker = SimpleNamespace(use_gpu=False, size=2, transport=transport)
        with connecting.connect(worker) as collectives:
            return tf.function(collectives.sum)(tf.ones(2))

    assert type(run(meshes(2), work)[1]) is PeerLostError


def trusting_anyone(context):
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def answer_to(address, context, message):
    with (
        suppress(ssl.SSLError, ConnectionResetError, BrokenPipeError),
        socket.create_connection(address, 10) as plain,
        context.wrap_socket(plain) if context else plain as client,
    ):
        client.sendall(message)
        return client.recv(100)
    return b""


def test_strangers_get_nothing_and_disturb_nobody():
    plans, greeting = meshes(2), b"a fit 0 1"
    address = host_and_port(plans[1].addresses[1])
    no_key = trusting_anyone(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    other_key = trusting_anyone(context_for(Key.new().credentials, is_server=False))
    own_key = context_for(KEY.credentials, is_server=False)
    with ExitStack() as silent:

        def knock():
            for _ in range(listener.MOST_WAITING + 5):
                silent.enter_context(socket.create_connection(address))
            assert answer_to(address, no_key, greeting) == b""
            assert answer_to(address, other_key, greeting) == b""
            assert answer_to(address, own_key, b"an earlier attempt 0 1") == b""
            garbage = np.random.default_rng(0).bytes(999)
            assert len(answer_to(address, None, garbage)) <= 7  # TLS's own alert

        def work(transport):
            if transport.rank == 0:
                knock()
                assert answer_to(address, own_key, greeting) == b""  # that rank is in already
            return add_ones(transport)

        assert run(plans, work, knock) == [[2, 2, 2]] * 2


def test_a_silent_connection_is_dropped(monkeypatch):
    monkeypatch.setattr(listener, "PATIENCE_SECONDS", 0.1)
    plan = meshes(2)[1]
    with closing(plan.listen()):
        assert answer_to(host_and_port(plan.addresses[1]), None, b"") == b""


def test_a_worker_does_not_take_a_stranger_for_its_peer():
    caller, called = meshes(2)
    stranger = replace(called, credentials=Key.new().credentials)
    with (
        closing(stranger.listen()),
        closing(caller.listen()) as opened,
        pytest.raises(PeerLostError, match=r"could not reach rank 1 .*CERTIFICATE_VERIFY"),
    ):
        replace(caller, timeout=0.5).connect(opened)


def test_a_worker_listens_on_its_own_address_alone():
    plan = meshes(2)[0]
    with closing(plan.listen()):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", host_and_port(plan.addresses[0])[1]))
        with pytest.raises(PortTakenError):
            plan.listen()


def through_a_relay(work, change=lambda data: data):
    """Two ranks' results, and all that passed between them."""
    caller, called = meshes(2)
    captured = bytearray()

    def forward(source, destination):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                captured.extend(data)
                destination.sendall(change(data))
        with suppress(OSError):
            destination.shutdown(socket.SHUT_WR)

    def relay():
        address = host_and_port(called.addresses[1])
        with middle.accept()[0] as near, socket.create_connection(address) as far:
            threading.Thread(target=forward, args=(far, near), daemon=True).start()
            forward(near, far)

    with socket.create_server(("127.0.0.1", 0)) as middle:
        threading.Thread(target=relay, daemon=True).start()
        detour = [caller.addresses[0], f"127.0.0.1:{middle.getsockname()[1]}"]
        return run([replace(caller, addresses=detour), called], work), bytes(captured)


def test_a_marker_in_the_gradients_is_not_on_the_wire():
    marker = b"a secret"
    gradients = np.frombuffer(marker * 1000, np.int64)

    results, captured = through_a_relay(lambda each: each.sum(gradients * each.rank).tobytes())

    assert results == [marker * 1000] * 2
    assert len(captured) > 2 * gradients.nbytes
    assert marker not in captured


def test_a_byte_that_is_changed_on_the_way_ends_the_sum():
    def flip(data):
        return data[:-1] + bytes([data[-1] ^ 1]) if len(data) > 5000 else data

    results, _ = through_a_relay(lambda each: each.sum(np.ones(1000)), flip)

    assert list(map(type, results)) == [PeerLostError] * 2
