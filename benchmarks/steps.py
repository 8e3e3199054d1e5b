"""Times a step on two workers beside its baselines, in alternation.

python -m benchmarks.steps SUITE [ROUNDS]
python -m benchmarks.steps machine|gigabit ROUNDS [mlp] [lenet] [large]
python -m benchmarks.steps embeddings ROUNDS [OPTIMIZER ...]

`machine` and `embeddings` use local[2]. `hosts`, `guard` and `gigabit` need root: they use a
standalone cluster of two network namespaces with one core each.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from benchmarks.clocks import spread
from tests.support.hosts import HEAD, MASTER, WORKERS, Host, start_standalone

HERE = Path(__file__).parent
PROGRAM = str(HERE / "step_contenders.py")
HOROVOD = Path(os.environ.get("SPARKTF_PEERS", HERE.parent / ".cache/peers"), "horovod/bin")
ONE_THREAD = ["TF_NUM_INTRAOP_THREADS=1", "OMP_NUM_THREADS=1"]
# The best of those tried: a rank's cores, its threads between operations, and the cycle in ms.
HOROVOD_SETTINGS = {"mlp": ("0,1", 1, 0.5), "lenet": ("$rank", 1, 0.5), "large": ("$rank", 2, 1)}


@contextmanager
def sparktf_driver(master, folder, on=lambda *command: command):
    command = on(sys.executable, PROGRAM, "serve_sparktf", master, folder)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        open(f"{folder}/driver.log", "w") as log,
        subprocess.Popen(command, stderr=log, **pipes) as driver,
    ):

        def fit(workload, **settings):
            print(json.dumps({"workload": workload, **settings}), file=driver.stdin, flush=True)
            return float(driver.stdout.readline() or sys.exit(Path(log.name).read_text()[-5000:]))

        yield fit


@contextmanager
def sparktf_on_hosts(folder, rate):
    with start_standalone(Path(folder), {}) as cluster:
        for core, host in enumerate(map(Host, WORKERS)):
            host.limit(rate)
            for process in host.processes():
                subprocess.run(["taskset", "-acp", str(core), process], capture_output=True)
        with sparktf_driver(MASTER, folder, cluster.head.command) as fit:
            yield fit


def output_of(command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1].rpartition("<stdout>:")[2])


def tuned_keras(workload):
    return output_of([sys.executable, PROGRAM, "keras_alone", workload])


def horovod(workload):
    """Its launcher starts both ranks on the head, and each then moves to its host."""
    cores, threads, cycle_ms = HOROVOD_SETTINGS[workload]
    namespaces = " ".join(Host(address).namespace for address in WORKERS)
    # Gloo listens on whatever the host's name resolves to.
    move = f"""
        rank=$HOROVOD_RANK spaces=({namespaces}) addresses=({" ".join(WORKERS)})
        hostname ${{addresses[rank]}}
        exec ip netns exec ${{spaces[rank]}} taskset -c {cores} env HOROVOD_CROSS_RANK=$rank "$@"
    """
    settings = [*ONE_THREAD, f"TF_NUM_INTEROP_THREADS={threads}", f"HOROVOD_CYCLE_TIME={cycle_ms}"]
    settings += ["HOROVOD_GLOO_IFACE=eth0", f"HOROVOD_GLOO_RENDEZVOUS_ADDR={HEAD}"]
    settings += ["HOROVOD_LOCAL_RANK=0", "HOROVOD_LOCAL_SIZE=1", "HOROVOD_CROSS_SIZE=2"]
    rank = ["unshare", "--uts", "bash", "-c", move, "-", *settings, HOROVOD / "python"]
    launcher = [HOROVOD / "horovodrun", "--gloo", "-np", "2"]
    return output_of(Host(HEAD).command(*launcher, *rank, PROGRAM, "horovod", workload))


def machine(folder, rounds, *workloads):
    with sparktf_driver("local[2]", folder) as fit:
        for _ in range(rounds):
            for workload in workloads or ("mlp", "lenet"):
                yield f"{workload}, sparktf", fit(workload)
                yield f"{workload}, tuned Keras", tuned_keras(workload)


def embeddings(folder, rounds, *optimizers):
    with sparktf_driver("local[2]", folder) as fit:
        for _ in range(rounds):
            for table in ("small_embedding", "embedding"):
                for optimizer in optimizers or ("Adagrad", "Adam"):
                    yield f"{table}, {optimizer}", fit(table, optimizer=optimizer)
                found = output_of([sys.executable, PROGRAM, "keras_with_adam", table])
                yield f"{table}, Adam in tuned Keras", found


def hosts(folder, rounds):
    with sparktf_on_hosts(folder, rate=None) as fit:
        for _ in range(rounds):
            yield "mlp, sparktf", fit("mlp")
            yield "mlp, tuned Keras", tuned_keras("mlp")


def guard(folder, rounds):
    with sparktf_on_hosts(folder, rate=None) as fit:
        for _ in range(rounds):
            yield "script, guarded", fit("script")
            yield "script, unguarded", fit("script", unguarded=True)


def gigabit(folder, rounds, *workloads):
    with sparktf_on_hosts(folder, rate="1gbit") as fit:
        for _ in range(rounds):
            for workload in workloads or HOROVOD_SETTINGS:
                yield f"{workload}, sparktf", fit(workload)
                yield f"{workload}, Horovod", horovod(workload)


def main(suite, rounds="3", *workloads):
    suites = {each.__name__: each for each in (machine, embeddings, hosts, guard, gigabit)}
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # for the peers, as sparktf has it
    found = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for name, milliseconds in suites[suite](folder, int(rounds), *workloads):
            print(f"{name}: {milliseconds:.3f}", file=sys.stderr)
            found[name].append(milliseconds)
    for name in sorted(found):
        print(f"{name}: {spread(found[name])} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
