"""A callback that makes a worker fail on cue."""

import json
import os
import signal
import threading
import time
from pathlib import Path

from tests.support.library import keras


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


def worker_count():
    return (
        len(json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"])
        if "TF_CONFIG" in os.environ
        else 1
    )


class Stages(keras.callbacks.Callback):
    """Each stage is (workers, act). The fit crawls until it has that many, and the last one acts.

    A stage needs a start of its own and lasts a few steps, so that the workers have made progress.
    """

    def __init__(self, folder, *stages):
        super().__init__()
        self.folder, self.stages = Path(folder), stages

    def on_train_begin(self, logs=None):
        # Where no checkpoint holds them.
        os.environ.update(STAGE=str(self.reached), STAGE_BEGAN=str(time.monotonic()))

    def is_due(self, reached):
        seconds = time.monotonic() - float(os.environ["STAGE_BEGAN"])
        return reached == int(os.environ["STAGE"]) and seconds > 3

    def on_train_batch_begin(self, batch, logs=None):
        if (reached := self.reached) == len(self.stages):
            return
        workers, act = self.stages[reached]
        if worker_count() == workers == own_rank() + 1 and self.is_due(reached):
            (self.folder / f"stage-{reached}").touch()
            act()
        time.sleep(0.2)

    @property
    def reached(self):
        return len(list(self.folder.glob("stage-*")))

    @property
    def is_over(self):
        return self.reached == len(self.stages)


def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def finish_upload():
    """Of the checkpoint that this worker may be writing beside its steps."""
    for thread in threading.enumerate():
        if thread.name == "sparktf-checkpoint":
            thread.join()
