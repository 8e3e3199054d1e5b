"""The user's callbacks on one worker: where they write, when they run, what they remember."""

import io
import pickle
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import keras
from keras import callbacks as kinds

from sparktf.model.keras_internals import tensorboard_profiles
from sparktf.model.keras_versions import keep_best_value
from sparktf.model.libraries import is_a, library_of
from sparktf.model.state_access import is_variable
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.metrics import jsonable
from sparktf.training.outbox import Outbox
from sparktf.training.plain_data import is_plain
from sparktf.training.plans import FileTarget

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
# Keras works these out again, and flips the sign of min_delta when it does.
_NOT_STATE = ("params", "_model", "monitor_op", "min_delta")
_UNCOPIED_CLASSES = ("Layer", "Optimizer", "Metric", "callbacks.Callback")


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
        self._used = {
            f"callback-{at}-{type(each).__name__}": each
            for at, each in used.items()
            if rank == 0 or not is_a(each, *_RANK_0_ONLY)
        }
        if rank == 0:
            for at, target in files.items():
                _redirect(used[at], outbox.folder(at) / target.name, target.start)
        own = library_of(model).callbacks
        self._history = own.History()
        everything = [*self._used.values(), self._history]
        self.list = own.CallbackList(everything, model=model, verbose=0, **params)
        self._as_given = {
            name: {key: zlib.crc32(value) for key, value in _attributes(each).items()}
            for name, each in self._used.items()
            if rank == 0
        }

    @property
    def history(self) -> dict[str, list[Any]]:
        return jsonable(self._history.history)

    def after_train_steps(self, last_step: int, logs: dict[str, Any]) -> None:
        if self.each_train_batch:
            self.list.on_train_batch_end(last_step, logs)
            return
        for callback in self._used.values():
            if is_a(callback, "callbacks.TerminateOnNaN"):
                callback.on_train_batch_end(last_step, logs)

    def add_state(self, checkpoint: Checkpoint) -> None:
        """Adds the callbacks' attributes, and what a CSVLogger has written, to a checkpoint.

        It adds only attributes that have changed, so a resumed run may be given another patience.
        """
        for name, callback in self._used.items():
            now, before = _attributes(callback), self._as_given[name]
            changed = [key for key in now if zlib.crc32(now[key]) != before.get(key)]
            values = vars(callback)
            plain = checkpoint.values[name] = {
                key: values[key] for key in changed if is_plain(values[key])
            }
            if others := {key: now[key] for key in changed if key not in plain}:
                checkpoint.extras[name] = pickle.dumps(others)
            # tf_keras makes the file only with its first line.
            if is_a(callback, "callbacks.CSVLogger") and Path(callback.filename).exists():
                checkpoint.extras[f"{name}.csv"] = Path(callback.filename).read_bytes()

    def restore_files(self, state: Mapping[str, bytes]) -> None:
        """Restores the files of CSVLoggers. Call it before `on_train_begin`, which opens them."""
        for name, callback in self._used.items():
            if f"{name}.csv" in state:
                _redirect(callback, Path(callback.filename), state[f"{name}.csv"])

    def restore(self, checkpoint: Checkpoint) -> None:
        """Restores the history and the callbacks' attributes from a checkpoint.

        Call it after `on_train_begin`, in which callbacks reset themselves.
        """
        history = self._history.history = checkpoint.state["history"]
        self._history.epoch = list(range(max(map(len, history.values()), default=0)))
        for name, callback in self._used.items():
            keep_best_value(callback)
            values = dict(checkpoint.values.get(name, {}))
            if name in checkpoint.pickles:
                pickled = pickle.loads(checkpoint.pickles[name])
                values |= {key: pickle.loads(value) for key, value in pickled.items()}
            for key, value in values.items():
                setattr(callback, key, value)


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


def _attributes(callback: kinds.Callback) -> dict[str, bytes]:
    """Returns a callback's attributes, each pickled.

    Open files and parts of the model are left out: a copy of those would be no use.
    """
    found = {}
    for key, value in vars(callback).items():
        if key not in _NOT_STATE and not callable(value):
            with suppress(Exception):
                buffer = io.BytesIO()
                _StatePickler(buffer).dump(value)
                found[key] = buffer.getvalue()
    return found


class _StatePickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if is_a(value, *_UNCOPIED_CLASSES) or is_variable(value) or isinstance(value, io.IOBase):
            raise pickle.PicklingError
        return super().reducer_override(value)
