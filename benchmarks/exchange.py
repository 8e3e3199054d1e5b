"""Times sums between network namespaces, and checks and prints the cost model. Needs root.

python -m benchmarks.exchange sums    one sum on each transport, and the model's table
python -m benchmarks.exchange bytes   what two hosts of two workers send, with and without leaders
python -m benchmarks.exchange model   the model beside 2, 4 and 8 workers on slow links
"""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import psutil

from benchmarks.clocks import spread
from sparktf.cluster.environment import library_environment
from sparktf.cluster.keys import Key
from sparktf.exchange.rounds import SMALL_BYTES
from tests.support.hosts import WORKERS, network

SIZES = (8, 50_000, 2_000_000)
# A step's computation for one worker's share, in ms, and the model's number of weights.
MODELS = {"MLP": (1.2, 49_665), "LeNet": (48, 431_080), "25 million weights": (300, 25_313_281)}
SLEEP_MS = 50
# What TCP carries of a link's bits, with packets of 1,500 bytes.
PAYLOAD = 1448 / 1514


def connect(rank, hosts, credentials):
    """By name: both networks, and TLS with shared memory if some workers have one host."""
    import tensorflow as tf

    from sparktf.backends.tensorflow.collectives.strategy import StrategyTransport
    from sparktf.backends.tensorflow.collectives.tensors import AsArrays
    from sparktf.backends.tensorflow.patches.strategies import leave_failure_detection_to_sparktf
    from sparktf.exchange.by_machine import with_shared_memory
    from sparktf.exchange.tls.mesh import Mesh
    from sparktf.exchange.tls.transport import TlsTransport

    def addresses(first_port):
        return [f"{host}:{first_port + index}" for index, host in enumerate(hosts)]

    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses(7000)}, "task": task})
    os.environ["no_grpc_proxy"] = ",".join(hosts)  # noqa: SIM112
    leave_failure_detection_to_sparktf()
    tf.distribute.MultiWorkerMirroredStrategy()
    mesh = Mesh("exchange", rank, addresses(8000), 120, credentials)
    strategy, tls = StrategyTransport(rank, len(hosts), 1000), TlsTransport(mesh, mesh.listen())
    transports = [AsArrays(tls), strategy, AsArrays(with_shared_memory(tls))]
    return {each.name: each for each in transports}


def time_steps(transports, sizes, rounds, repeats, sleep_ms):
    """In a worker. The transports take turns, so that they meet the same noise."""
    import tensorflow as tf

    def compute(values):
        time.sleep(sleep_ms / 1000)
        return values

    def looping(transport):
        @tf.function
        def loop(values):
            for _ in tf.range(repeats):
                if sleep_ms:
                    values = tf.reshape(
                        tf.numpy_function(compute, [values], values.dtype), values.shape
                    )
                values = transport.sum(values, bulk=True)
            return values

        return loop

    def sent():
        transports["TLS"].sum(tf.zeros(1), bulk=False)  # once all have finished
        return psutil.net_io_counters(pernic=True)["eth0"].bytes_sent

    loops = {name: looping(transport) for name, transport in transports.items()}
    found = defaultdict(lambda: defaultdict(list))
    for size in sizes:
        for turn in range(1 + rounds):
            for name, loop in loops.items():
                values, before, started = tf.zeros(size), sent(), time.perf_counter()
                loop(values)
                milliseconds = 1000 * (time.perf_counter() - started)
                if turn:  # the first one traces
                    found[f"{name}, {size}"]["ms"].append(milliseconds / repeats)
                    found[f"{name}, {size}"]["bytes"].append((sent() - before) / repeats)
    return found


def measure(hosts, **plan):
    """With a worker on each of `hosts`. Gives rank 0's figures."""
    credentials, workers = Key.new().credentials, []
    addresses = [host.address for host in hosts]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = library_environment(os.environ, (), cpus=1)
    for rank, host in enumerate(hosts):
        command = host.command(sys.executable, "-m", "benchmarks.exchange", "worker")
        workers.append(subprocess.Popen(command, env=environment, **pipes))
        request = json.dumps([[rank, addresses, credentials], plan])
        print(request, file=workers[-1].stdin, flush=True)
    found = [json.loads(each.stdout.readline()) for each in workers]
    for each in workers:
        each.communicate()
    return found[0]


def worker():
    place, plan = json.loads(input())
    print(json.dumps(time_steps(connect(*place), **plan)), flush=True)
    sys.stdin.read()  # its peers may still need it
    os._exit(0)


def modelled_ms(transport, workers, values, hop_ms, bytes_per_ms):
    """Of one sum of float32 values."""
    size = 4 * values
    hops, sent = 2 * (workers - 1), 2 * (workers - 1) / workers * size
    if transport == "TLS" and size * (workers - 1) <= SMALL_BYTES:
        hops, sent = math.log2(workers), (workers - 1) * size
    elif transport == "TLS":
        hops = 1 + 2 * math.log2(workers)
    return hops * hop_ms + sent / bytes_per_ms


def hop_and_bandwidth(found, transport):
    small, large = (statistics.median(found[f"{transport}, {size}"]["ms"]) for size in SIZES[::2])
    hop_ms = small / modelled_ms(transport, 2, SIZES[0], 1, math.inf)
    sending_ms = large - modelled_ms(transport, 2, SIZES[-1], hop_ms, math.inf)
    return hop_ms, 4 * SIZES[-1] / sending_ms


def time_sums(hosts):
    return measure(hosts, sizes=SIZES, rounds=9, repeats=20, sleep_ms=0)


def sums():
    with network(WORKERS) as (one, other):
        found = time_sums([one, one]) | time_sums([one, other])
    for name, each in sorted(found.items()):
        print(f"{name}: {spread(each['ms'])} ms")
    for transport in ("strategy", "TLS"):
        hop_ms, bandwidth = hop_and_bandwidth(found, transport)
        print(f"{transport}: {hop_ms:.2f} ms a hop, {bandwidth / 1000:.0f} MB/s. Speed-ups:")
        for name, (compute, weights) in MODELS.items():
            speedups = {}
            for workers in (2, 4, 8, 16, 32, 64, 128, 256):
                step = compute + modelled_ms(transport, workers, weights, hop_ms, bandwidth)
                speedups[workers] = round(workers * compute / step, 1)
            print(" ", name, speedups)


def count_bytes():
    with network(WORKERS) as (one, other):
        found = measure([one, one, other, other], sizes=SIZES[-1:], rounds=3, repeats=3, sleep_ms=0)
    for name, each in found.items():
        print(
            f"{name}: a host sends {statistics.median(each['bytes']) / (4 * SIZES[-1]):.3f} arrays"
        )


def model():
    """At 100 Mbit/s, since two cores cannot fill eight faster links."""
    sizes = [weights for _, weights in list(MODELS.values())[:2]]
    with network([f"10.0.0.{2 + index}" for index in range(8)]) as hosts:
        unlimited = time_sums(hosts[:2])
        for host in hosts:
            host.limit("100mbit")
        for workers in (2, 4, 8):
            found = measure(hosts[:workers], sizes=sizes, rounds=3, repeats=3, sleep_ms=SLEEP_MS)
            for name, each in found.items():
                transport, values = name.split(", ")
                hop_ms, _ = hop_and_bandwidth(unlimited, transport)
                exchange = modelled_ms(transport, workers, int(values), hop_ms, PAYLOAD * 1e5 / 8)
                print(f"{workers} workers, {name}: {spread(each['ms'])} ms", end="; ")
                print(f"the model gives {SLEEP_MS + exchange:.0f}", flush=True)


if __name__ == "__main__":
    {"sums": sums, "bytes": count_bytes, "model": model, "worker": worker}[sys.argv[1]]()
