"""Sums within machines and then between them, on threads that claim to be on several."""

import threading

import numpy as np
import pytest

from sparktf import SparkTFError
from sparktf.cluster.protocol import PeerLostError
from sparktf.exchange import shared_memory
from sparktf.exchange.by_machine import with_shared_memory
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.tls.transport import TlsTransport
from tests.support.tls_ranks import meshes, run

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def on_machines(monkeypatch):
    here = threading.local()
    monkeypatch.setattr(shared_memory, "machine_identity", lambda: here.machine)

    def on(machines, work):
        def one(network):
            here.machine = machines[network.rank]
            return work(with_shared_memory(network))

        return run(meshes(len(machines)), one)

    return on


@pytest.mark.parametrize("machines", ["aabb", "abab", "abb", "aabcccd"])
def test_every_rank_gets_all_sums_and_rows(on_machines, machines):
    size = len(machines)
    given = np.random.default_rng(0).integers(0, 99, (size, 300_001)).astype("float32")
    odd_bits = np.array([-0.0, np.nan, 1e-45], "float32")

    def work(transport):
        workers, rank = Collectives(transport), transport.rank

        own = given[rank]
        rows = transport.gather(np.concatenate([odd_bits, own[:size]]))
        found = transport.sum(own), transport.sum(own[0, ...]), rows
        return transport.name, found, workers.gather_objects(rank)

    for name, (total, first, rows), ranks in on_machines(machines, work):
        assert name == "shared memory and TLS" and ranks == list(range(size))
        np.testing.assert_array_equal(total, given.sum(0), strict=True)
        assert first == total[0]
        for rank, row in enumerate(rows):
            assert row.tobytes() == odd_bits.tobytes() + given[rank, :size].tobytes()


def test_one_rank_of_each_machine_uses_the_network(on_machines, monkeypatch):
    senders, sum_array = [], TlsTransport.sum

    def noted(transport, array):
        senders.extend([(transport.rank, transport.size)] * (array.size == 77))
        return sum_array(transport, array)

    monkeypatch.setattr(TlsTransport, "sum", noted)

    totals = on_machines("abbaa", lambda each: float(each.sum(np.ones(77))[0]))

    assert totals == [5] * 5 and sorted(senders) == [(0, 2), (1, 2)]


def test_the_transport_follows_from_where_the_ranks_are(on_machines, monkeypatch):
    monkeypatch.setattr(shared_memory, "_MOST_WORKERS", 2)
    names = {"aa": "shared memory", "ab": "TLS", "aaa": "shared memory and TLS"}

    for machines, name in names.items():
        assert set(on_machines(machines, lambda each: each.name)) == {name}


def test_machines_that_are_out_of_step_say_so(on_machines):
    def work(transport):
        transport.count_steps(transport.rank // 2)
        if transport.rank % 2:  # it would wait for its leader until the launch is ended
            return transport._local.sum(np.ones(2))
        with pytest.raises((SparkTFError, PeerLostError)) as caught:
            transport.sum(np.ones(2))
        return caught.value

    failures = on_machines("aabb", work)[::2]

    assert any(type(each) is SparkTFError and "out of step" in str(each) for each in failures)
