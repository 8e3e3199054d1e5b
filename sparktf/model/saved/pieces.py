"""Stores each array of a saved model once, though several of its files hold it.

The SavedModel stays whole, since scoring reads only that. Each other large file is cut where its
arrays begin and end. pieces.json lists its pieces in order: the name of a variable of the
SavedModel, or the start and size of a range of pieces.bin.
"""

import hashlib
import io
import json
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np

from sparktf.model.saved import files

_SMALLEST_BYTES = 1 << 10
_SMALLEST_FILE_BYTES = 1 << 20  # smaller models keep files that other tools can open
_CHUNK_BYTES = 1 << 24
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of an entry's name and extra field

Variables = Mapping[str, Callable[[], np.ndarray]]
Piece = str | list[int]


def is_cut(directory: Path) -> bool:
    return (directory / files.PIECE_LIST).exists()


def is_worth_cutting(directory: Path) -> bool:
    return any(file.stat().st_size > _SMALLEST_FILE_BYTES for file in _archives(directory))


def cut(directory: Path, variables: Variables) -> None:
    """Replaces the archives in `directory` with their pieces."""
    known: dict[bytes, Piece] = {
        hashlib.sha256(_bytes_of(read())).digest(): name for name, read in variables.items()
    }
    listed: dict[str, list[Piece]] = {}
    with (directory / files.PIECES).open("wb") as pool:
        for path in _archives(directory):
            listed[path.name] = []
            with path.open("rb") as file:
                for start, end in pairwise(sorted({0, *_borders(file), path.stat().st_size})):
                    digest = hashlib.sha256()
                    for chunk in _chunks(file, start, end - start):
                        digest.update(chunk)
                    if digest.digest() not in known:
                        known[digest.digest()] = [pool.tell(), end - start]
                        pool.writelines(_chunks(file, start, end - start))
                    listed[path.name].append(known[digest.digest()])
            path.unlink()
    (directory / files.PIECE_LIST).write_text(json.dumps(listed))


def join(directory: Path, variables: Variables) -> None:
    """Undoes `cut`."""
    listed = json.loads((directory / files.PIECE_LIST).read_text())
    with (directory / files.PIECES).open("rb") as pool:
        for name in listed.keys() & files.ARCHIVES:
            with (directory / name).open("wb") as file:
                for piece in listed[name]:
                    if isinstance(piece, str):
                        file.write(_bytes_of(variables[piece]()))
                    else:
                        file.writelines(_chunks(pool, *piece))
    (directory / files.PIECES).unlink()
    (directory / files.PIECE_LIST).unlink()


def _archives(directory: Path) -> list[Path]:
    return [directory / name for name in files.ARCHIVES if (directory / name).exists()]


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ravel(array).view(np.uint8).data


def _chunks(file: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    file.seek(start)
    for done in range(0, size, _CHUNK_BYTES):
        yield file.read(min(_CHUNK_BYTES, size - done))


def _borders(file: IO[bytes]) -> Iterator[int]:
    """Yields the offsets at which arrays in a zip file begin and end.

    A wrong one costs only room.
    """
    with zipfile.ZipFile(file) as archive:
        entries = [each for each in archive.infolist() if each.compress_type == zipfile.ZIP_STORED]
    for entry in entries:
        file.seek(entry.header_offset)
        lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
        content = file.tell() + sum(lengths)
        for start, size in _arrays_in(entry, _Shifted(file, content)):
            if size >= _SMALLEST_BYTES:
                yield from (content + start, content + start + size)


def _arrays_in(entry: zipfile.ZipInfo, content: "_Shifted") -> list[tuple[int, int]]:
    """Returns the start and the size of each array in an entry of a zip file."""
    if entry.filename.endswith(".npy"):
        np.lib.format.read_magic(content)
        np.lib.format.read_array_header_1_0(content)
        return [(content.tell(), entry.file_size - content.tell())]
    if not entry.filename.endswith(".h5"):
        return [(0, entry.file_size)]
    import h5py

    found = []

    def note(_: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.id.get_offset() is not None:
            found.append((item.id.get_offset(), item.id.get_storage_size()))

    with h5py.File(content) as weights:
        weights.visititems(note)
    return found


class _Shifted(io.RawIOBase):
    """A file from some position on. Before Python 3.12, an entry of a zip file seeks by reading."""

    def __init__(self, file: IO[bytes], start: int) -> None:
        self._file, self._start = file, start
        file.seek(start)

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        shift = self._start if whence == io.SEEK_SET else 0
        return self._file.seek(position + shift, whence) - self._start

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)
