"""Carries callbacks' files from rank 0's disk through the store to where the user asked.

The files wait in the store under names that say where they belong, so none is lost with a worker:
<time>-<signature>.<callback>/<path>, quoted. The first release has no signature.
"""

import hmac
import logging
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import quote, unquote

from sparktf.cluster.keys import Key
from sparktf.store.location import Location
from sparktf.store.sealed import changed_error, digest_of
from sparktf.training.plans import FileTarget

_LOG = logging.getLogger("sparktf")
_NAME = re.compile(r"\d{20}-(?:([0-9a-f]{32})\.)?(.+)")
_EVENTS = ".tfevents."
# TensorBoard's files only ever grow, and each is sent whole.
_EVENTS_SECONDS = 10.0


class Outbox:
    def __init__(self, directory: Location, local: Path, key: Key) -> None:
        self._directory, self._local, self._key = directory, local, key
        self._sent: dict[Path, tuple[int, int]] = {}
        self._events_sent = -_EVENTS_SECONDS

    def folder(self, callback: int) -> Path:
        folder = self._local / str(callback)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def send(self, everything: bool = False) -> bool:
        """Uploads the files that have changed, and returns whether there were any."""
        with_events = everything or time.monotonic() - self._events_sent >= _EVENTS_SECONDS
        changed = False
        for file in sorted(path for path in self._local.rglob("*") if path.is_file()):
            version = file.stat().st_mtime_ns, file.stat().st_size
            if self._sent.get(file) == version or (_EVENTS in file.name and not with_events):
                continue
            self._upload(file)
            self._sent[file], changed = version, True
            if _EVENTS in file.name:
                self._events_sent = time.monotonic()
            elif file.name.endswith((".keras", ".h5")):
                file.unlink()  # an executor's disk is small
                del self._sent[file]
        return changed

    def _upload(self, file: Path) -> None:
        # Hadoop refuses a colon in a name, and some stores decode a percent sign.
        name = quote(file.relative_to(self._local).as_posix(), safe="").replace("%", "+")
        # TensorBoard writes in the background, so it takes a copy to send what was signed.
        with file.open("rb") as origin, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(origin, copy)
            signed = f"{_signature(self._key, name, copy)}.{name}"
            (self._directory / f"{time.time_ns():020d}-{signed}").write_from(copy)


@dataclass(frozen=True)
class Delivery:
    """Moves callbacks' files from the store to where the user asked, at the driver.

    It checks their signatures: a file that anyone could leave might overwrite the user's program.
    """

    targets: Mapping[int, FileTarget]
    key: Key
    trusts_unsigned: bool  # for what an earlier fit has left in a run of the user's own

    def empty(self, directory: Location) -> None:
        for file in directory.children():
            if match := _NAME.fullmatch(file.name):
                self._deliver(file, match[1] or "", match[2])
            file.remove_file()

    def _deliver(self, file: Location, signature: str, name: str) -> None:
        callback, *parts = PurePosixPath(unquote(name.replace("+", "%"))).parts or [""]
        target = self.targets.get(int(callback)) if callback.isdecimal() else None
        if target is None or ".." in parts:
            return
        with file.reading() as origin, tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(origin, copy)
            is_signed = hmac.compare_digest(signature, _signature(self.key, name, copy))
            if not (is_signed or self.trusts_unsigned):
                _LOG.warning("%s", changed_error(file))
                return
            destination = target.directory / "/".join(parts)
            destination.parent.make_directory(private=False)
            grows = _EVENTS in destination.name and destination.is_local
            if not (grows and _extend(Path(destination.path), copy)):
                destination.write_from(copy)


def _signature(key: Key, name: str, content: IO[bytes]) -> str:
    """Returns the first half of a file's signature, to leave room in the file's name."""
    return key.signature(name, digest_of(content))[:16].hex()


def _extend(path: Path, whole: IO[bytes]) -> bool:
    """Appends to `path` what it lacks of `whole`, and returns whether that worked.

    A running TensorBoard keeps the file open, and would not see one that replaced it.
    """
    try:
        with path.open("ab") as file:
            whole.seek(file.tell())
            shutil.copyfileobj(whole, file)
    except OSError:  # mounts such as Databricks Volumes refuse to append
        return False
    return True
