import socket

import pytest

from sparktf.cluster.neighbours import NeighbourWatch, own_host, reserve_port
from tests.support.servers import wait_until


@pytest.mark.parametrize(
    ("from_spark", "pod", "host"),
    [
        ("10.0.0.2:4040", None, "10.0.0.2"),
        ("node-1", None, "node-1"),
        ("[fd00::2]:4040", None, "[fd00::2]"),
        ("[fd00::2]", None, "[fd00::2]"),
        ("fd00::2", None, "[fd00::2]"),
        ("10.0.0.2:4040", "10.244.1.7", "10.244.1.7"),
        ("10.0.0.2:4040", "fd00::7", "[fd00::7]"),
    ],
)
def test_a_workers_host(from_spark, pod, host):
    assert own_host(from_spark, {"SPARK_EXECUTOR_POD_IP": pod} if pod else {}) == host


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_a_late_neighbour_is_waited_for_and_a_dead_one_is_noticed(host):
    try:
        reservation = reserve_port(host)
        socket.create_server((host.strip("[]"), 0), family=reservation.family).close()
    except OSError:
        pytest.skip("this machine's loopback has no IPv6")
    port, family = reservation.getsockname()[1], reservation.family
    watch = NeighbourWatch(1, f"{host}:{port}", timeout=60, seconds=60)
    impatient = NeighbourWatch(1, f"{host}:{port}", timeout=0.2, seconds=60)
    assert "could not reach rank 1" in wait_until(lambda: impatient.failure, "a failure")["text"]

    reservation.close()
    with socket.create_server((host.strip("[]"), port), family=family) as server:
        connection = server.accept()[0]
        assert watch.failure is None
    connection.close()
    assert wait_until(lambda: watch.failure, "its end", 10)["cause"] == "peer"
