"""What a store needs of a file system, on top of pyarrow's."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import fs


class Files:
    """Paths are absolute; failures are OSErrors."""

    # Whether a file stays invisible until it is closed, and renaming one copies it.
    is_object_store = False

    def __init__(self, arrow: fs.FileSystem, prefix: str = "") -> None:
        self._arrow, self._prefix = arrow, prefix

    def info(self, path: str) -> fs.FileInfo:
        return self._arrow.get_file_info(self._at(path))

    def names(self, path: str) -> list[str]:
        selector = fs.FileSelector(self._at(path), allow_not_found=True)
        return [info.base_name for info in self._arrow.get_file_info(selector)]

    def make_directory(self, path: str, private: bool) -> None:
        self._arrow.create_dir(self._at(path))

    def remove(self, path: str) -> None:
        kind = self.info(path).type
        if kind == fs.FileType.Directory:
            self._arrow.delete_dir(self._at(path))
        elif kind != fs.FileType.NotFound:
            self._arrow.delete_file(self._at(path))

    def move(self, source: str, destination: str) -> None:
        self._arrow.move(self._at(source), self._at(destination))

    @contextmanager
    def reading(self, path: str) -> Iterator[pa.NativeFile]:
        with self._arrow.open_input_file(self._at(path)) as file:
            yield file

    @contextmanager
    def writing(self, path: str) -> Iterator[pa.NativeFile]:
        with self._arrow.open_output_stream(self._at(path), compression=None) as file:
            yield file

    def _at(self, path: str) -> str:
        return (self._prefix + path).rstrip("/") or "/"
