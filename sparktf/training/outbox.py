"""Carries callbacks' files from rank 0's disk through the store to where the user asked.

The files wait in the store under names that say where they belong, so none is lost with a worker.
"""

import time
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from sparktf.store.location import Location
from sparktf.training.plans import FileTarget

_EVENTS = ".tfevents."
# TensorBoard's files only ever grow, and each is sent whole.
_EVENTS_SECONDS = 10.0


class Outbox:
    def __init__(self, directory: Location, local: Path) -> None:
        self._directory, self._local = directory, local
        self._sent: dict[Path, tuple[int, int]] = {}
        self._events_sent = -_EVENTS_SECONDS

    def folder(self, callback: int) -> Path:
        folder = self._local / str(callback)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def send(self, everything: bool = False) -> bool:
        """Whether any file had changed."""
        with_events = everything or time.monotonic() - self._events_sent >= _EVENTS_SECONDS
        changed = False
        for file in sorted(path for path in self._local.rglob("*") if path.is_file()):
            version = file.stat().st_mtime_ns, file.stat().st_size
            if self._sent.get(file) == version or (_EVENTS in file.name and not with_events):
                continue
            # Hadoop refuses a colon in a name, and some stores decode a percent sign.
            name = quote(file.relative_to(self._local).as_posix(), safe="").replace("%", "+")
            (self._directory / f"{time.time_ns():020d}-{name}").upload(file)
            self._sent[file], changed = version, True
            if _EVENTS in file.name:
                self._events_sent = time.monotonic()
            elif file.name.endswith((".keras", ".h5")):
                file.unlink()  # an executor's disk is small
                del self._sent[file]
        return changed


def deliver(directory: Location, targets: Mapping[int, FileTarget]) -> None:
    """At the driver."""
    for file in directory.children():
        callback, *parts = PurePosixPath(unquote(file.name[21:].replace("+", "%"))).parts
        target = targets.get(int(callback)) if callback.isdigit() else None
        if target is not None and ".." not in parts:
            destination = target.directory / "/".join(parts)
            destination.parent.make_directory(private=False)
            grows = _EVENTS in destination.name and destination.is_local
            if not (grows and _extend(Path(destination.path), file)):
                file.copy_to(destination)
        file.remove_file()


def _extend(path: Path, whole: Location) -> bool:
    """A running TensorBoard keeps the file open, and would not see one that replaced it."""
    try:
        with path.open("ab") as file:
            file.write(whole.read()[file.tell() :])
    except OSError:  # mounts such as Databricks Volumes refuse to append
        return False
    return True
