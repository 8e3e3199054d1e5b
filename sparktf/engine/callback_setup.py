"""The driver's side of callbacks: checks them, and works out where their files belong."""

import copy
import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import util
from typing import Any

from keras import callbacks as kinds

from sparktf.errors import SparkTFError, missing_extra
from sparktf.model.libraries import is_a, library_of
from sparktf.store.locating import locate, locate_for_writing
from sparktf.store.location import Location
from sparktf.training.callbacks import PATH_ATTRIBUTES
from sparktf.training.plans import FileTarget


def portable(callbacks: Sequence[Any]) -> list[kinds.Callback]:
    """Checks the callbacks, and returns shallow copies that hold no model of an earlier fit."""
    for callback in callbacks:
        if not is_a(callback, "callbacks.Callback"):
            raise SparkTFError(f"`callbacks` must hold Keras callbacks, and has {callback!r}.")
        if type(callback).__name__ == "OrbaxCheckpoint":
            raise SparkTFError("OrbaxCheckpoint cannot run here. Use ModelCheckpoint or run_id.")
        if is_a(callback, "callbacks.TensorBoard") and util.find_spec("tensorboard") is None:
            raise missing_extra("The TensorBoard callback needs TensorBoard", "tensorboard")
    copies = [copy.copy(callback) for callback in callbacks]
    for callback in copies:
        library_of(callback).callbacks.Callback.set_model(
            callback, None
        )  # a local fit has left its model there
    return copies


def file_targets(callbacks: Sequence[kinds.Callback], timeout: float) -> dict[int, FileTarget]:
    """Returns where the files of each callback that writes some belong, by its position.

    It makes the directories now, so that a wrong path does not cost an epoch.
    """
    targets = {}
    for index, callback in enumerate(callbacks):
        for kind, attribute in PATH_ATTRIBUTES.items():
            if is_a(callback, kind):
                target = _target(callback, os.fspath(getattr(callback, attribute)))
                target.directory.make_directory(private=False)
                targets[index] = replace(target, directory=target.directory.with_patience(timeout))
    return targets


def _target(callback: kinds.Callback, path: str) -> FileTarget:
    if is_a(callback, "callbacks.TensorBoard"):
        return FileTarget(locate_for_writing(path), "")
    # ModelCheckpoint may fill in {epoch} in the names of directories too.
    fixed = path.partition("{")[0] if is_a(callback, "callbacks.ModelCheckpoint") else path
    cut = fixed.rfind("/") + 1
    directory, name = locate_for_writing(path[:cut] or "."), path[cut:]
    appends = getattr(callback, "append", False) and (directory / name).exists()
    return FileTarget(directory, name, (directory / name).read() if appends else b"")


@dataclass(frozen=True)
class Backup:
    """BackupAndRestore as a named run. Its directory holds the run's name."""

    marker: Location
    every_steps: int | None
    deletes: bool

    @classmethod
    def among(cls, callbacks: Sequence[kinds.Callback]) -> "Backup | None":
        for callback in callbacks:
            if is_a(callback, "callbacks.BackupAndRestore"):
                marker = locate(os.fspath(callback.backup_dir)) / "sparktf-run-id"
                every = None if callback.save_freq == "epoch" else callback.save_freq
                return cls(marker, every, callback.delete_checkpoint)
        return None

    def run_id(self) -> str:
        if not self.marker.exists():
            self.marker.parent.make_directory(private=False)
            self.marker.write(f"backup-{uuid.uuid4().hex}".encode())
        return self.marker.read().decode().strip()

    def finish(self, run_directory: Location) -> None:
        if self.deletes:
            run_directory.remove()
            self.marker.remove()
            if not self.marker.parent.children():
                self.marker.parent.remove()
