"""Callbacks that make a worker fail on cue, and ways to watch processes."""

import json
import os
import signal
import time
from pathlib import Path

import keras


def own_rank():
    return json.loads(os.environ.get("TF_CONFIG", '{"task": {"index": 0}}'))["task"]["index"]


class Fault(keras.callbacks.Callback):
    """Calls `act` once on one rank: before that batch of that epoch, if `marker` does not exist."""

    def __init__(self, marker, act, epoch=0, batch=0, rank=0):
        super().__init__()
        self.marker, self.act, self.when = Path(marker), act, (rank, epoch, batch)

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (own_rank(), self.epoch, batch) == self.when and not self.marker.exists():
            self.marker.write_text(str(os.getpid()))
            self.act()


def kill_executor():
    pid = os.getpid()
    while b"CoarseGrainedExecutorBackend" not in Path(f"/proc/{pid}/cmdline").read_bytes():
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    os.kill(pid, signal.SIGKILL)
    time.sleep(600)  # until it is ended too, or it would train on and spend later faults


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
