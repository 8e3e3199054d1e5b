"""The code of a job, and how a replica runs it. Both back ends end up in `Program.run`.

It needs only TensorFlow, because a container may have nothing else.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sparktf.scripts.main_module import Part, run_as_main

_REMOTE = "SPARKTF_RUNNING_REMOTELY"


def remote() -> bool:
    """Whether this process is a replica of a job that `run` started."""
    return bool(os.environ.get(_REMOTE))


@dataclass(frozen=True)
class Program:
    name: str  # of the entry point, in its directory
    parts: Sequence[Part]
    choose_strategy: bool

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def run(self, directory: Path, arguments: Sequence[str]) -> None:
        os.environ[_REMOTE] = "1"
        os.chdir(directory)
        if self.choose_strategy:
            from sparktf.backends.tensorflow.patches.strategies import stay_under

            stay_under(_fitting_strategy())
        # Notebooks call `display` without importing it.
        names = {} if self.name.endswith(".py") else {"display": print}
        run_as_main(directory / self.name, self.parts, arguments, names)


def _fitting_strategy() -> Any:
    import tensorflow as tf

    cluster = json.loads(os.environ.get("TF_CONFIG", "{}")).get("cluster", {})
    if sum(map(len, cluster.values())) > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    gpus = tf.config.list_physical_devices("GPU")
    if len(gpus) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.OneDeviceStrategy("/gpu:0" if gpus else "/cpu:0")
