"""The user's callbacks on one worker: where they write, when they run, what they remember."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
from keras import callbacks as kinds

from sparktf.model.keras_internals import tensorboard_profiles
from sparktf.model.keras_versions import keep_best_value
from sparktf.model.libraries import is_a, library_of
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.metrics import jsonable
from sparktf.training.outbox import Outbox
from sparktf.training.plans import FileTarget
from sparktf.training.python_state import PythonState

# The attribute that says where each of Keras's file-writing callbacks writes.
PATH_ATTRIBUTES = {
    "callbacks.ModelCheckpoint": "filepath",
    "callbacks.CSVLogger": "filename",
    "callbacks.TensorBoard": "log_dir",
}
_RANK_0_ONLY = (*PATH_ATTRIBUTES, "callbacks.RemoteMonitor")
_REPLACED = ("callbacks.BackupAndRestore", "callbacks.ProgbarLogger", "callbacks.History")
_TRAIN_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_TEST_HOOKS = ("on_test_batch_begin", "on_test_batch_end")


class Callbacks:
    def __init__(
        self,
        given: Sequence[kinds.Callback],
        model: keras.Model,
        rank: int,
        outbox: Outbox,
        files: Mapping[int, FileTarget],
        **params: Any,
    ) -> None:
        used = {at: each for at, each in enumerate(given) if not is_a(each, *_REPLACED)}
        self.each_train_batch = any(_uses(each, _TRAIN_HOOKS) for each in used.values())
        self.each_test_batch = any(_uses(each, _TEST_HOOKS) for each in used.values())
        named = {f"callback-{at}-{type(each).__name__}": each for at, each in used.items()}
        self._used = {
            name: each for name, each in named.items() if rank == 0 or not is_a(each, *_RANK_0_ONLY)
        }
        if rank == 0:
            for at, target in files.items():
                _redirect(used[at], outbox.folder(at) / target.name, target.start)
        own = library_of(model).callbacks
        self._history = own.History()
        everything = [*self._used.values(), self._history]
        self.list = own.CallbackList(everything, model=model, verbose=0, **params)
        self._state = PythonState(model, named, self._history)

    @property
    def history(self) -> dict[str, list[Any]]:
        return jsonable(self._history.history)

    def begin(self) -> None:
        self.list.on_train_begin()
        self._state.begin()

    def after_train_steps(self, last_step: int, logs: dict[str, Any]) -> None:
        if self.each_train_batch:
            self.list.on_train_batch_end(last_step, logs)
            return
        for callback in self._used.values():
            if is_a(callback, "callbacks.TerminateOnNaN"):
                callback.on_train_batch_end(last_step, logs)

    def add_state(self, checkpoint: Checkpoint) -> None:
        """Adds their and the model's attributes, and what a CSVLogger wrote, to a checkpoint."""
        self._state.add_to(checkpoint)
        for name, callback in self._used.items():
            # tf_keras makes the file only with its first line.
            if is_a(callback, "callbacks.CSVLogger") and Path(callback.filename).exists():
                checkpoint.extras[f"{name}.csv"] = Path(callback.filename).read_bytes()

    def restore_files(self, state: Mapping[str, bytes]) -> None:
        """Restores the files of CSVLoggers. Call it before `begin`, which opens them."""
        for name, callback in self._used.items():
            if f"{name}.csv" in state:
                _redirect(callback, Path(callback.filename), state[f"{name}.csv"])

    def restore(self, checkpoint: Checkpoint) -> None:
        """Restores the history, and their and the model's attributes, from a checkpoint.

        Call it after `begin`, in which callbacks reset themselves.
        """
        history = self._history.history = checkpoint.state["history"]
        self._history.epoch = list(range(max(map(len, history.values()), default=0)))
        for callback in self._used.values():
            keep_best_value(callback)
        self._state.restore(checkpoint)


def _redirect(callback: kinds.Callback, path: Path, start: bytes) -> None:
    attribute = next(name for kind, name in PATH_ATTRIBUTES.items() if is_a(callback, kind))
    setattr(callback, attribute, str(path))
    if start:
        path.write_bytes(start)
        callback.append = True


def _uses(callback: kinds.Callback, hooks: Sequence[str]) -> bool:
    """Tells whether a callback needs one of these hooks at each batch.

    If no callback does, many steps run in one call.
    """
    own = library_of(callback).callbacks
    idle: list[type] = [own.Callback, own.TerminateOnNaN]
    if is_a(callback, "callbacks.ModelCheckpoint") and callback.save_freq == "epoch":
        idle.append(own.ModelCheckpoint)
    if is_a(callback, "callbacks.TensorBoard") and callback.update_freq == "epoch":
        idle += [] if tensorboard_profiles(callback) else [own.TensorBoard]
    return any(
        getattr(getattr(callback, hook), "__func__", None) not in [getattr(k, hook) for k in idle]
        for hook in hooks
    )
