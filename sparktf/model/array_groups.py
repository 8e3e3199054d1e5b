"""Named lists of arrays in a zip file: how weights are held where a .keras file will not do.

The array at position i of a group is the entry <group>/<i>.npy, so NumPy opens the file as .npz.
"""

import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

ArrayGroups = dict[str, list[np.ndarray]]

# Its entries are arr_<i>.npy, as np.savez names them. A saved model's weights.npz has them.
UNNAMED = ""
_LARGE_BYTES = 64 << 20
_ENTRY = re.compile(r"(?:arr_|(.+)/)(\d+)\.npy")


class OnDisk:
    """A copy of an array in a temporary file. `np.asarray` reads it back."""

    def __init__(self, array: np.ndarray, directory: Path) -> None:
        self.shape = array.shape
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        np.save(self._file, array)
        self._file.flush()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._file.seek(0)
        return np.asarray(np.load(self._file), dtype)

    def copy_into(self, sink: IO[bytes]) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, sink, 1 << 20)


def copy_of(array: np.ndarray, directory: Path) -> np.ndarray | OnDisk:
    """Returns a copy to use later. A large one takes no memory, if the disk has room."""
    is_large = array.nbytes > _LARGE_BYTES and array.dtype.kind in "fiu"
    # Spark and the trained model need room there too.
    if is_large and shutil.disk_usage(directory).free > 8 * array.nbytes:
        with suppress(OSError):
            return OnDisk(array, directory)
    return array.copy()


def write(archive: zipfile.ZipFile, groups: Mapping[str, Sequence[np.ndarray | OnDisk]]) -> None:
    for group, arrays in groups.items():
        prefix = "arr_" if group == UNNAMED else f"{group}/"
        for index, array in enumerate(arrays):
            with archive.open(f"{prefix}{index}.npy", "w", force_zip64=True) as entry:
                if isinstance(array, OnDisk):
                    array.copy_into(entry)
                else:  # NumPy's format has no bfloat16
                    np.save(entry, array.astype("float32") if array.dtype.kind == "V" else array)


def read(archive: zipfile.ZipFile) -> ArrayGroups:
    """Reads all groups of an archive. An empty group has no entries, and so is left out."""
    groups: ArrayGroups = {}
    for group, array in one_by_one(archive):
        groups.setdefault(group, []).append(array)
    return groups


def one_by_one(archive: zipfile.ZipFile) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each array with the name of its group. A group's arrays come in their order."""
    entries = filter(None, map(_ENTRY.fullmatch, archive.namelist()))
    for entry in sorted(entries, key=lambda entry: int(entry[2])):
        with archive.open(entry[0]) as file:
            yield entry[1] or UNNAMED, np.load(file)
