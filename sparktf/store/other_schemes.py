"""Any scheme that fsspec knows.

Not through pyarrow's handler: it asks fsspec's `exists` and `isdir`, which turn every failure into
False.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from pyarrow import fs

from sparktf.store.files import Files
from sparktf.store.unsupported_settings import warn_unsupported


class FsspecFiles(Files):
    def __init__(self, root: str, settings: Mapping[str, str]) -> None:
        try:
            from fsspec.core import url_to_fs
        except ImportError:
            raise ValueError(
                "pyarrow does not know the scheme, and fsspec is not installed"
            ) from None
        self._fs, prefix = url_to_fs(root + "/")
        self._prefix = prefix.rstrip("/")
        if root.startswith(("abfs", "wasb")) and any("azure" in name for name in settings):
            warn_unsupported("fs.azure.*", root, "It needs pyarrow 16 or later for that.")

    def info(self, path: str) -> fs.FileInfo:
        try:
            found = self._uncached().info(self._at(path))
        except FileNotFoundError:
            return fs.FileInfo(path, fs.FileType.NotFound)
        kind = fs.FileType.Directory if found["type"] == "directory" else fs.FileType.File
        modified = found.get("mtime")
        modified = modified if isinstance(modified, float | int | datetime) else None
        return fs.FileInfo(path, kind, mtime=modified, size=found.get("size"))

    def names(self, path: str) -> list[str]:
        directory = self._at(path)
        try:
            listed = [each.rstrip("/") for each in self._uncached().ls(directory, detail=False)]
        except FileNotFoundError:
            return []
        return [
            os.path.basename(each) for each in listed if each.strip("/") != directory.strip("/")
        ]

    def make_directory(self, path: str, private: bool) -> None:
        self._fs.makedirs(self._at(path), exist_ok=True)

    def remove_file(self, path: str) -> None:
        self._fs.rm_file(self._at(path))

    def remove_directory(self, path: str) -> None:
        # `rm` passes over what it could not list, or calls it not found.
        with suppress(FileNotFoundError):
            self._uncached().rm(self._at(path), recursive=True)
        if self.info(path).type != fs.FileType.NotFound:
            raise OSError("it is still there")

    def move(self, source: str, destination: str) -> None:
        self._fs.mv(self._at(source), self._at(destination))

    @contextmanager
    def reading(self, path: str) -> Iterator[Any]:
        with self._uncached().open(self._at(path), "rb") as file:
            yield file

    @contextmanager
    def writing(self, path: str) -> Iterator[Any]:
        with self._fs.open(self._at(path), "wb") as file:
            yield file

    def _uncached(self) -> Any:
        """Returns the file system with its cache cleared.

        Other processes change the store, so no listing may be remembered.
        """
        self._fs.invalidate_cache()
        return self._fs
