"""A callback that makes a worker fail on cue."""

import json
import os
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
