"""What a store needs of a file system, on top of pyarrow's. Each call is tried once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import pyarrow as pa
from pyarrow import fs

Fill = Callable[[IO[bytes]], object]


class Files:
    """The file operations of one file system. Paths are absolute."""

    why_read_only: str | None = None

    def __init__(self, arrow: fs.FileSystem, prefix: str = "") -> None:
        self._arrow, self._prefix = arrow, prefix

    def info(self, path: str) -> fs.FileInfo:
        return self._arrow.get_file_info(self._at(path))

    def owner(self, path: str) -> str | None:
        return None

    def encryption(self, path: str) -> str:
        return ""

    def names(self, path: str) -> list[str]:
        selector = fs.FileSelector(self._at(path), allow_not_found=True)
        return [info.base_name for info in self._arrow.get_file_info(selector)]

    def make_directory(self, path: str, private: bool) -> None:
        self._arrow.create_dir(self._at(path))

    def remove_file(self, path: str) -> None:
        self._arrow.delete_file(self._at(path))

    def remove_directory(self, path: str) -> None:
        self._arrow.delete_dir(self._at(path))

    def move(self, source: str, destination: str) -> None:
        self._arrow.move(self._at(source), self._at(destination))

    def write(self, path: str, partial_path: str, fill: Fill) -> None:
        """Writes a file through `fill`, so that it is whole or absent.

        Until it is whole, it may be at `partial_path`.
        """
        with self._removing_on_failure(partial_path):
            with self.writing(partial_path) as file:
                fill(file)
            self.move(partial_path, path)

    def write_bytes(self, path: str, partial_path: str, content: bytes) -> None:
        self.write(path, partial_path, lambda file: file.write(content))

    @contextmanager
    def reading(self, path: str) -> Iterator[pa.NativeFile]:
        with self._arrow.open_input_file(self._at(path)) as file:
            yield file

    @contextmanager
    def writing(self, path: str) -> Iterator[pa.NativeFile]:
        with self._arrow.open_output_stream(self._at(path), compression=None) as file:
            yield file

    @contextmanager
    def _removing_on_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(Exception):
                self.remove_file(path)
            raise

    def _at(self, path: str) -> str:
        return (self._prefix + path).rstrip("/") or "/"


class Bucket(Files):
    """A store in which a file stays invisible until it is closed, and renaming one copies it."""

    def make_directory(self, path: str, private: bool) -> None:
        """Does nothing, since files need no directory here.

        To make one, pyarrow would ask for rights on the whole bucket.
        """

    def write(self, path: str, partial_path: str, fill: Fill) -> None:
        if self.info(path).type != fs.FileType.NotFound:
            super().write(path, partial_path, fill)
            return
        # A new object is written in place, because S3 copies no more than 5 GB.
        with self._removing_on_failure(path), self.writing(path) as file:
            fill(file)

    def write_bytes(self, path: str, partial_path: str, content: bytes) -> None:
        with self.writing(path) as file:
            file.write(content)
