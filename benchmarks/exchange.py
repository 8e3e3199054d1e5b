"""Times one sum between two workers on each transport, and prints the cost model that follows.

Needs root: the workers are in two network namespaces, joined by a virtual cable.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from sparktf.cluster.environment import library_environment
from sparktf.cluster.keys import Key

SIZES = {"8 values": 8, "50,000": 50_000, "2 million": 2_000_000}
# A step's computation for one worker's share, in ms, and the model's number of weights.
MODELS = {"MLP, 256 rows each": (1.4, 49_665), "LeNet, 160 rows each": (40, 431_080)}
MODELS["25 million weights"] = (1000, 25_000_000)
HOSTS = ("10.0.0.1", "10.0.0.2")
ROUNDS, REPEATS = 9, 50


def transports(rank, hosts, credentials):
    import tensorflow as tf

    from sparktf.collectives.operations import Collectives
    from sparktf.collectives.shared_memory import SharedMemory
    from sparktf.collectives.strategy import StrategyTransport
    from sparktf.collectives.tls.meeting import Meeting
    from sparktf.collectives.tls.transport import TlsTransport
    from sparktf.model.patches.strategies import leave_failure_detection_to_sparktf

    def addresses(first_port):
        return [f"{host}:{first_port + index}" for index, host in enumerate(hosts)]

    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses(7000)}, "task": task})
    os.environ["no_grpc_proxy"] = ",".join(hosts)  # noqa: SIM112
    leave_failure_detection_to_sparktf()
    tf.distribute.MultiWorkerMirroredStrategy()
    meeting = Meeting("exchange", rank, addresses(8000), 60, credentials)
    tls = TlsTransport(meeting, meeting.open_door())
    shared = SharedMemory.among(Collectives(tls))
    return [shared] if shared else [StrategyTransport(rank, 2, group=1000), tls]


def time_sums(rank, hosts, credentials):
    """In a worker. The transports take turns, so that they meet the same noise."""
    import tensorflow as tf

    def looping(transport):
        @tf.function
        def loop(values):
            for _ in tf.range(REPEATS):
                values = transport.sum(values, bulk=True)
            return values

        return loop

    loops = {each.name: looping(each) for each in transports(rank, hosts, credentials)}
    found = defaultdict(lambda: defaultdict(list))
    for size, count in SIZES.items():
        for turn in range(1 + ROUNDS):
            for name, loop in loops.items():
                values, started = tf.ones(count), time.perf_counter()
                assert loop(values)[-1] == 2**REPEATS
                if turn:  # the first one traces
                    found[name][size].append(1000 * (time.perf_counter() - started) / REPEATS)
    return found


@contextmanager
def namespaces():
    names = [f"sparktf-{os.getpid()}-{host}" for host in HOSTS]

    def ip(*words):
        subprocess.run(["ip", *" ".join(words).split()], check=True)

    with ExitStack() as stack:
        for name in names:
            ip("netns add", name)
            stack.callback(ip, "netns delete", name)
        ip("-netns", names[0], "link add eth0 type veth peer name eth0 netns", names[1])
        for name, host in zip(names, HOSTS, strict=True):
            for command in (
                f"address add {host}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
            ):
                ip("-netns", name, command)
        yield names


def measure(places, hosts):
    credentials, workers = Key.new(tls=True).credentials, []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = library_environment(os.environ, (), cpus=1)
    for rank, place in enumerate(places):
        command = ["ip", "netns", "exec", place, sys.executable, __file__, "worker"]
        workers.append(subprocess.Popen(command, env=environment, **pipes))
        print(json.dumps([rank, hosts, credentials]), file=workers[-1].stdin, flush=True)
    found = [json.loads(each.stdout.readline()) for each in workers]
    for each in workers:
        each.communicate()
    return found[0]


def print_model(name, milliseconds, hops):
    """With two workers a sum sends the array's size once. `hops` gives the number for W."""
    hop = milliseconds["8 values"] / hops(2, 8)
    large = SIZES["2 million"]
    per_value = (milliseconds["2 million"] - hop * hops(2, large)) / large
    print(f"{name}: {hop:.2f} ms a hop, {4e-3 / per_value:.0f} MB/s. Speed-up over one worker:")
    for model, (compute, weights) in MODELS.items():
        speedups = {}
        for workers in (8, 16, 32, 64, 128, 256):
            sending = 2 * (workers - 1) / workers * weights * per_value
            step = compute + hop * hops(workers, weights) + sending
            speedups[workers] = round(workers * compute / step, 1)
        print(" ", model, speedups)


def main():
    with namespaces() as (one, other):
        found = measure([one, other], HOSTS) | measure([one, one], [HOSTS[0]] * 2)
    medians = defaultdict(dict)
    for name, by_size in found.items():
        for size, each in by_size.items():
            medians[name][size] = statistics.median(each)
            spread = f"({min(each):.2f} to {max(each):.2f})"
            print(f"{name}, {size}: {medians[name][size]:.2f} ms {spread}")
    print_model("gRPC", medians["strategy"], lambda workers, values: 2 * (workers - 1))
    print_model(
        "TLS", medians["TLS"], lambda workers, values: 1 + (values > 8) * 2 * math.log2(workers)
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["worker"]:
        print(json.dumps(time_sums(*json.loads(input()))), flush=True)
        sys.stdin.read()  # its peer may still need it
    else:
        main()
