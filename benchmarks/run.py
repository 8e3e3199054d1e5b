"""Runs sparktf and its baselines in alternation, and prints medians, spread and ratios."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from clocks import spread

HERE = Path(__file__).parent
PEERS = Path(os.environ.get("SPARKTF_PEERS", HERE.parent / ".cache/peers"))
PYTHONS = {"horovod": PEERS / "horovod/bin/python"}
PYTHONS["reading"] = HERE.parent / ".venv-databricks-15.4/bin/python"
# Name: the workload, its contenders, the rows, and the epochs or rounds.
SUITES = {
    "fit": ("mlp", ["sparktf", "horovod"], 10**6, 5),
    "migrated": ("mlp", ["from_horovod", "horovod"], 10**6, 5),
    "tiny": ("mlp", ["sparktf"], 1000, 2),
    "script": ("mlp", ["script_alone", "script", "script_grpc"], 235, 150),
    "scoring": ("mlp", ["arrays", "vectors"], 10**6, 5),
    "images": ("lenet", ["images"], 10_000, 5),
    "cold": ("mlp", ["first_transform", "first_udf"], 10_000, 1),
    "reading": ("mlp", ["reading"], 10**6, 5),
}
TAKE_TURNS_INSIDE = ("scoring", "images", "reading")
NEED_HOROVOD = ("fit", "migrated")
ACCURACY_MARGIN = 0.03


def measure(python, *arguments):
    command = [str(python), *map(str, arguments)]
    if "horovod" in arguments:  # it tries every network interface
        command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command]
    environment = os.environ | {"PYSPARK_PYTHON": str(python), "SPARK_LOCAL_IP": "127.0.0.1"}
    environment.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # for the peers, as sparktf has it
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{arguments} failed:\n{run.stderr[-3000:]}")
    return json.loads(run.stdout.splitlines()[-1])


def report(results):
    """Returns whether the contenders have trained equally well."""
    scores = []
    for name, runs in results.items():
        for key in runs[0]:
            values = np.ravel([run[key] for run in runs])
            print(f"  {name:<17}{key:<18}{spread(values)}", flush=True)
            if key == "accuracy":
                scores.append(np.median(values))
    return not scores or max(scores) - min(scores) < ACCURACY_MARGIN


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    unequal = []
    for suite in arguments.suites or [name for name in SUITES if name not in NEED_HOROVOD]:
        workload, contenders, *size = SUITES[suite]
        results = {name: [] for name in contenders}
        for _ in range(1 if suite in TAKE_TURNS_INSIDE else arguments.rounds):
            for name in contenders:
                python = PYTHONS.get(name, sys.executable)
                results[name].append(measure(python, HERE / "contenders.py", name, workload, *size))
        print(suite)
        unequal += [] if report(results) else [suite]
    if unequal:
        sys.exit(f"The contenders did not reach the same accuracy in: {', '.join(unequal)}")


if __name__ == "__main__":
    main()
