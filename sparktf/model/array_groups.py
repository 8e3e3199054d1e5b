"""Named lists of arrays in a zip file: how weights are held where a .keras file will not do.

The array at position i of a group is the entry <group>/<i>.npy, so NumPy opens the file as .npz.
"""

import re
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

ArrayGroups = dict[str, list[np.ndarray]]

# Its entries are arr_<i>.npy, as np.savez names them. A saved model's weights.npz has them.
UNNAMED = ""
_ENTRY = re.compile(r"(?:arr_|(.+)/)(\d+)\.npy")


def write(archive: zipfile.ZipFile, groups: Mapping[str, Sequence[np.ndarray]]) -> None:
    for group, arrays in groups.items():
        prefix = "arr_" if group == UNNAMED else f"{group}/"
        for index, array in enumerate(arrays):
            with archive.open(f"{prefix}{index}.npy", "w", force_zip64=True) as entry:
                # NumPy's format has no bfloat16.
                np.save(entry, array.astype("float32") if array.dtype.kind == "V" else array)


def read(archive: zipfile.ZipFile) -> ArrayGroups:
    """An empty group has no entries, and so is left out."""
    groups: ArrayGroups = {}
    entries = filter(None, map(_ENTRY.fullmatch, archive.namelist()))
    for entry in sorted(entries, key=lambda entry: int(entry[2])):
        with archive.open(entry[0]) as file:
            groups.setdefault(entry[1] or UNNAMED, []).append(np.load(file))
    return groups
