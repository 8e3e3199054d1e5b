"""A path on a file system that driver and workers share.

Files are written whole and in order, so stores that refuse seek and append will do. Every call
outlasts a store that fails for a while.
"""

import io
import os
import shutil
import socket
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

from pyarrow import fs

from sparktf import _store_access
from sparktf.errors import SparkTFError
from sparktf.store.failures import (
    NotAllowedError,
    NotFoundError,
    StoreError,
    UnavailableError,
    kind_of,
)
from sparktf.store.files import Files, Fill
from sparktf.store.filesystems import open_files
from sparktf.store.ranged_file import RangedFile
from sparktf.store.retrying import patiently

_PARTIAL = ".partial-"
_COPY_BYTES = 1 << 22
_BRIEF_SECONDS = 5
# Stores that the last call gave up on. Each step of tidying up would wait for them anew.
_unavailable_roots: set[str] = set()

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Location:
    root: str  # scheme and authority, or "" for the local file system
    path: str
    # For how many seconds a call is tried again. Locations made from this one inherit it.
    patience: float = field(default=60, compare=False)

    @classmethod
    def parse(cls, text: str) -> "Location":
        scheme, colon, rest = text.partition(":")
        if not (colon and rest.startswith("/") and scheme.isalnum()):
            return cls("", os.path.abspath(os.path.expanduser(text)))
        _store_access.check_no_credentials(text.partition("?")[0])
        # Hadoop's paths are not percent-encoded, so only the authority is split off.
        authority, _, path = rest[2:].partition("/") if rest.startswith("//") else ("", "", rest)
        path = "/" + path.strip("/")
        # Databricks mounts Volumes under their own name, and not below the rest of DBFS.
        is_mounted = scheme == "file" or (scheme == "dbfs" and path.startswith("/Volumes/"))
        return cls("" if is_mounted else f"{scheme.lower()}://{authority}", path)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.root + self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return replace(self, path=self.path.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return not self.root

    def with_patience(self, seconds: float) -> "Location":
        return replace(self, patience=seconds)

    def briefly(self) -> "Location":
        """Returns this location with few retries, and with no retry if the store is away.

        It is for a call that nothing depends on, such as tidying up after a failure.
        """
        return self.with_patience(
            0 if self.root in _unavailable_roots else min(self.patience, _BRIEF_SECONDS)
        )

    def exists(self) -> bool:
        return self._info().type != fs.FileType.NotFound

    def is_directory(self) -> bool:
        return self._info().type == fs.FileType.Directory

    def size(self) -> int | None:
        """Returns the file's size in bytes, or None for anything but a file."""
        info = self._info()
        return info.size if info.type == fs.FileType.File else None

    def modified(self) -> float | None:
        info = self._info()
        return None if info.mtime_ns is None else info.mtime_ns / 1e9

    def owner(self) -> str | None:
        """Returns who owns the file, or None in a store whose files have no owners."""
        return self._call("reach", lambda files: files.owner(self.path))

    def encryption(self) -> str:
        """How the store says that this file is encrypted. Empty if it is not, or does not say."""
        return self._call("reach", lambda files: files.encryption(self.path))

    def children(self) -> list["Location"]:
        """Lists the directory by name, without files that are still being written."""
        return [self / name for name in self._names() if not name.startswith(_PARTIAL)]

    def make_directory(self, private: bool = True) -> None:
        self._call("create", lambda files: files.make_directory(self.path, private))

    def remove(self) -> None:
        """Removes a file or a whole directory, if it is there."""
        kind = self._info().type
        if kind == fs.FileType.Directory:
            try:
                self._remove_directory()
            except NotAllowedError:  # some stores take a deletion of many for one of the bucket
                for name in self._names():
                    (self / name).remove()
                self._remove_directory()
        elif kind != fs.FileType.NotFound:
            self.remove_file()

    def remove_file(self) -> None:
        with suppress(NotFoundError):
            self._call("remove", lambda files: files.remove_file(self.path))

    def remove_partial_files(self) -> None:
        """Removes what writers that were killed have left in this directory.

        No writer may be at work there.
        """
        for name in self._names():
            if name.startswith(_PARTIAL):
                (self / name).remove_file()

    def read(self) -> bytes:
        def read_whole(files: Files) -> bytes:
            with files.reading(self.path) as file:
                return file.read()

        return self._call("read", read_whole)

    @contextmanager
    def reading(self, buffered: bool = True) -> Iterator[Any]:
        """Opens a file that does not change.

        After a failure, reading goes on from the same place.
        """
        with ExitStack() as stack:
            source = _Reopening(self, stack)
            file = RangedFile(source.size(), source.read_range)
            yield io.BufferedReader(file, _COPY_BYTES) if buffered else file

    def write(self, content: bytes) -> None:
        partial = self._partial_path()
        self._call("write", lambda files: files.write_bytes(self.path, partial, content))

    def write_with(self, fill: Fill) -> None:
        """Writes the file by calling `fill`. The file appears only when it is complete.

        After a failure `fill` is called again, with a new file.
        """
        partial = self._partial_path()
        self._call("write", lambda files: files.write(self.path, partial, fill))

    def move_to(self, target: "Location") -> None:
        """Moves a small file, by copying it through memory."""
        target.write(self.read())
        self.remove_file()

    def upload(self, source: Path) -> None:
        with source.open("rb") as origin:
            self.write_from(origin)

    def download(self, destination: Path) -> None:
        with self.reading(buffered=False) as origin, destination.open("wb") as file:
            shutil.copyfileobj(origin, file, _COPY_BYTES)

    def write_from(self, origin: IO[bytes]) -> None:
        def copy(file: IO[bytes]) -> None:
            origin.seek(0)
            shutil.copyfileobj(origin, file, _COPY_BYTES)

        self.write_with(copy)

    def _remove_directory(self) -> None:
        with suppress(NotFoundError):
            self._call("remove", lambda files: files.remove_directory(self.path))

    def _partial_path(self) -> str:
        return (self.parent / f"{_PARTIAL}{uuid.uuid4().hex}").path

    def _names(self) -> list[str]:
        return sorted(self._call("list", lambda files: files.names(self.path)))

    def _info(self) -> fs.FileInfo:
        return self._call("reach", lambda files: files.info(self.path))

    def _call(self, verb: str, operation: Callable[[Files], _Result]) -> _Result:
        def once() -> _Result:
            files = self._files()
            if verb in ("create", "write") and files.why_read_only:
                raise StoreError(f"Cannot {verb} {self}: {files.why_read_only}")
            try:
                return operation(files)
            except (SparkTFError, MemoryError):
                raise
            except Exception as error:
                kind = kind_of(error, self.path)
                if kind is UnavailableError:
                    _open.cache_clear()  # the client may hold a dead connection or a wrong region
                problem = f"Cannot {verb} {self} on {socket.gethostname()}: {_reason(error)}."
                raise kind(f"{problem} {kind.advice}".rstrip()) from None

        try:
            result = patiently(once, self.patience)
        except UnavailableError:
            _unavailable_roots.add(self.root)
            raise
        _unavailable_roots.discard(self.root)
        return result

    def _files(self) -> Files:
        try:
            return _open(self.root, tuple(_store_access.current().items()) if self.root else ())
        except SparkTFError as error:
            raise StoreError(str(error)) from None
        except Exception as error:
            problem = f"Python on {socket.gethostname()} cannot open {self}: {_reason(error)}."
            if isinstance(error, OSError) and kind_of(error) is UnavailableError:
                raise UnavailableError(problem) from None  # some clients connect as they are made
            raise StoreError(
                f"{problem} Use hdfs://, s3a://, gs://, abfss://, a scheme that fsspec can open, "
                "or a directory that is mounted on every host."
            ) from None


class _Reopening:
    """An open file that is dropped when a call fails, and opened again for the next try."""

    def __init__(self, location: Location, stack: ExitStack) -> None:
        self._location, self._stack = location, stack
        self._file: Any = None

    def size(self) -> int:
        def measure(file: IO[bytes]) -> int:
            file.seek(0, os.SEEK_END)
            return file.tell()

        return self._use(measure)

    def read_range(self, start: int, count: int) -> bytes:
        def read(file: IO[bytes]) -> bytes:
            file.seek(start)
            data = file.read(count)
            if len(data) < count:
                raise OSError(f"it gave {len(data)} bytes of {count}")
            return data

        return self._use(read)

    def _use(self, action: Callable[[IO[bytes]], _Result]) -> _Result:
        def operation(files: Files) -> _Result:
            file, self._file = self._file, None
            if file is None:
                with suppress(Exception):
                    self._stack.close()
                file = self._stack.enter_context(files.reading(self._location.path))
            result = action(file)
            self._file = file
            return result

        return self._location._call("read", operation)


def _reason(error: Exception) -> str:
    return _store_access.redacted(str(error) or type(error).__name__).rstrip(". \n")


@lru_cache
def _open(root: str, settings: tuple[tuple[str, str], ...]) -> Files:
    return open_files(root, dict(settings))
