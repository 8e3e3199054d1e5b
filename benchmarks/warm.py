"""Times a small fit and a recovery, on warm and cold workers in alternation: `warm.py ROUNDS`."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import keras
import psutil
import workloads

from sparktf import KerasEstimator

MODES = {"warm": "600", "cold": "0"}


class KillOnce(keras.callbacks.Callback):
    """Rank 1 notes when it dies, and its successor when it has done its first step."""

    def __init__(self, folder):
        super().__init__()
        self.killed, self.stepped = Path(folder, "killed"), Path(folder, "stepped")

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs=None):
        if json.loads(os.environ["TF_CONFIG"])["task"]["index"] != 1 or self.stepped.exists():
            return
        if self.killed.exists():
            self.stepped.write_text(str(time.time()))
        elif self.epoch == 1:
            self.killed.write_text(str(time.time()))
            os.kill(os.getpid(), signal.SIGKILL)


def seconds_of(action, *arguments, **options):
    started = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - started


def recovery_seconds(estimator, frame):
    with tempfile.TemporaryDirectory() as folder:
        kill = KillOnce(folder)
        estimator.fit(frame, {estimator.callbacks: [kill]})
        return float(kill.stepped.read_text()) - float(kill.killed.read_text())


def main(rounds):
    spark, times = workloads.session(), defaultdict(list)
    model = workloads.model(keras, "mlp")
    estimator = KerasEstimator(model=model, batch_size=512, epochs=2, num_workers=2, verbose=0)
    imports = [sys.executable, "-c", "import tensorflow, keras"]
    with tempfile.TemporaryDirectory() as folder:
        frame = workloads.cached_frame(spark, "mlp", 1000, folder)
        print(f"The session's first fit: {seconds_of(estimator.fit, frame):.1f} s")
        for _ in range(rounds):
            times["imports"].append(seconds_of(subprocess.run, imports, capture_output=True))
            for mode, idle_seconds in MODES.items():
                spark.conf.set("spark.sparktf.warmSeconds", idle_seconds)
                times[f"fit, {mode}"].append(seconds_of(estimator.fit, frame))
                times[f"recovery, {mode}"].append(recovery_seconds(estimator, frame))
    median = {name: statistics.median(each) for name, each in times.items()}
    for name, each in times.items():
        print(f"{name:<16}{median[name]:6.2f} s ({min(each):.2f} to {max(each):.2f})")
    print(f"A warm fit takes {median['fit, warm'] / median['imports']:.2f} of the imports' time.")
    print(f"A warm recovery is {median['recovery, cold'] / median['recovery, warm']:.2f}x as fast.")
    for process in psutil.Process().children(recursive=True):
        if "sparktf.cluster.warm.server" in process.cmdline():
            memory = process.memory_info()
            print(f"The warm process: {memory.rss >> 20} MiB, {memory.shared >> 20} in libraries.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
