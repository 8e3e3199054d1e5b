"""A directory, as an fsspec store whose calls are counted and fail on a seeded schedule.

Other processes find the scheme if PLUGINS is on their module path.
"""

import json
import os
import random
import time
from functools import cache
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from sparktf.store.location import Location

PLUGINS = Path(__file__).with_name("plugins")
_FOLDER = "flaky-store"


class ServerError(Exception):
    """Clients of real stores raise errors of their own, too."""


class FlakyStore:
    def __init__(self, home):
        self._home, self.directory = Path(home), Path(home, _FOLDER)
        self.directory.mkdir(exist_ok=True)
        self.uri = f"flaky://{self.directory}"
        self.fail()

    def location(self, patience=5):
        return Location.parse(self.uri).with_patience(patience)

    def fail(self, rate=0, seed=0, calls=None, seconds=None):
        """That share of the named `calls`, or of all, from now on or for so many seconds."""
        until = seconds and time.time() + seconds
        (draft := self._home / f"schedule-{os.getpid()}").write_text(
            json.dumps([rate, seed, calls, until])
        )
        draft.rename(self._home / "schedule")

    def call_times(self):
        return [float(line.split()[0]) for line in (self._home / "calls").read_text().splitlines()]


@cache
def _chance(home, seed):
    return random.Random(seed)


def _call(name, path, action, counted=True):
    """Half of the failures come after the call has had its effect."""
    home, found, _ = path.partition(f"/{_FOLDER}")
    if not found:
        return action()
    rate, seed, calls, until = json.loads(Path(home, "schedule").read_text())
    if counted:
        with open(f"{home}/calls", "a") as log:
            log.write(f"{time.time()} {name} {path}\n")
    applies = (not calls or name in calls) and (not until or time.time() < until)
    chance = _chance(home, seed)
    if not applies or chance.random() >= rate:
        return action()
    if rate < 1 and chance.random() < 0.5:
        action()
    raise chance.choice([ConnectionResetError, TimeoutError, ServerError])(
        "503 Service Unavailable"
    )


class _File:
    def __init__(self, path, mode):
        self._path, self._file = path, open(path, mode)  # noqa: SIM115
        self._has_moved_bytes = False

    def __getattr__(self, name):
        return getattr(self._file, name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._file.close()

    def read(self, size=-1):
        return _call("read", self._path, lambda: self._file.read(size), counted=False)

    def write(self, data):
        """Clients gather small writes, so only the first and the large ones can fail."""
        if self._has_moved_bytes and len(data) < 1 << 20:
            return self._file.write(data)
        self._has_moved_bytes = True
        return _call("write", self._path, lambda: self._file.write(data), counted=False)


class FlakyFileSystem(fsspec.AbstractFileSystem):
    protocol, root_marker = "flaky", "/"
    _disk = LocalFileSystem()

    def info(self, path, **options):
        return _call("info", path, lambda: self._disk.info(path))

    def ls(self, path, detail=True, **options):
        return _call("ls", path, lambda: self._disk.ls(path, detail))

    def makedirs(self, path, exist_ok=False):
        _call("makedirs", path, lambda: os.makedirs(path, exist_ok=exist_ok))

    def mv(self, path1, path2, **options):
        _call("mv", path1, lambda: os.rename(path1, path2))

    def rm_file(self, path):
        _call("rm", path, lambda: os.rmdir(path) if os.path.isdir(path) else os.remove(path))

    def _open(self, path, mode="rb", **options):
        return _call("open", path, lambda: _File(path, mode))


fsspec.register_implementation("flaky", FlakyFileSystem, clobber=True)
