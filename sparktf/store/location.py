"""A path on a file system that driver and workers share.

Files are written whole and in order, so stores that refuse seek and append will do.
"""

import os
import re
import shutil
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from sparktf import _store_access
from sparktf.errors import SparkTFError
from sparktf.store.files import Files
from sparktf.store.filesystems import open_files

_PARTIAL = ".partial-"
_COPY_BYTES = 1 << 22
_FULL = re.compile(r"No space left|quota.*exceeded", re.I)


@dataclass(frozen=True)
class Location:
    root: str  # scheme and authority, or "" for the local file system
    path: str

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
        return Location(self.root, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.root + self.path

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.root, self.path.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return not self.root

    def exists(self) -> bool:
        return self._info().type != fs.FileType.NotFound

    def is_directory(self) -> bool:
        return self._info().type == fs.FileType.Directory

    def size(self) -> int | None:
        """None for anything but a file."""
        info = self._info()
        return info.size if info.type == fs.FileType.File else None

    def modified(self) -> float | None:
        info = self._info()
        return None if info.mtime_ns is None else info.mtime_ns / 1e9

    def children(self) -> list["Location"]:
        """Sorted by name, without files that are still being written."""
        with self._using("list") as files:
            names = sorted(files.names(self.path))
        return [self / name for name in names if not name.startswith(_PARTIAL)]

    def make_directory(self, private: bool = True) -> None:
        with self._using("create") as files:
            files.make_directory(self.path, private)

    def remove(self) -> None:
        """Removes a file or a whole directory, if it is there."""
        with self._using("remove") as files, suppress(FileNotFoundError):
            files.remove(self.path)

    @contextmanager
    def reading(self) -> Iterator[pa.NativeFile]:
        with self._using("read") as files, files.reading(self.path) as file:
            yield file

    @contextmanager
    def writing(self) -> Iterator[pa.NativeFile]:
        """The file appears under its name only when it is complete."""
        with self._using("write") as files:
            # A new object is written in place, because a rename copies it and S3 stops at 5 GB.
            in_place = files.is_object_store and not self.exists()
            path = self.path if in_place else (self.parent / f"{_PARTIAL}{uuid.uuid4().hex}").path
            try:
                with files.writing(path) as file:
                    yield file
                if not in_place:
                    files.move(path, self.path)
            except BaseException:
                with suppress(OSError):
                    files.remove(path)
                raise

    def read(self) -> bytes:
        with self.reading() as file:
            return file.read()

    def write(self, content: bytes) -> None:
        with self._using("write") as files:
            # An object appears when it is closed, and nothing here can cut it short.
            sink = files.writing(self.path) if files.is_object_store else self.writing()
            with sink as file:
                file.write(content)

    def upload(self, source: Path) -> None:
        with source.open("rb") as origin, self.writing() as file:
            shutil.copyfileobj(origin, file, _COPY_BYTES)

    def download(self, destination: Path) -> None:
        with self.reading() as origin, destination.open("wb") as file:
            shutil.copyfileobj(origin, file, _COPY_BYTES)

    def copy_to(self, destination: "Location") -> None:
        with self.reading() as origin, destination.writing() as file:
            shutil.copyfileobj(origin, file, _COPY_BYTES)

    def _info(self) -> fs.FileInfo:
        with self._using("reach") as files:
            return files.info(self.path)

    @contextmanager
    def _using(self, verb: str) -> Iterator[Files]:
        try:
            files = _open(self.root, tuple(_store_access.current().items()) if self.root else ())
        except SparkTFError as error:
            raise StoreError(str(error)) from None
        except (OSError, ValueError, ImportError, pa.ArrowException) as error:
            raise StoreError(
                f"Python on {socket.gethostname()} cannot open {self}: {_reason(error)}. Use "
                "hdfs://, s3a://, gs://, abfss://, a scheme that fsspec can open, or a directory "
                "that is mounted on every host."
            ) from None
        try:
            yield files
        except OSError as error:
            reason = _reason(error)
            if _FULL.search(reason):
                reason += ". Free some space there, or use a larger disk."
            raise StoreError(f"Cannot {verb} {self} on {socket.gethostname()}: {reason}") from None


class StoreError(SparkTFError):
    """A file operation failed."""


def _reason(error: Exception) -> str:
    return _store_access.redacted(str(error)).rstrip(". ")


@lru_cache
def _open(root: str, settings: tuple[tuple[str, str], ...]) -> Files:
    return open_files(root, dict(settings))
