"""The checkpoint format: one zip file for each, which appears only when it is whole.

state.json         the format version, how far training has come, the history, and as "values"
                   the callbacks' and the model's attributes and Python's random state: see
                   plain_data.py and python_state.py;
                   as "frozen" the checksums of the weights that are left out: see frozen.py
<group>/<i>.npy    "weights" and "optimizers"; "rank-<r>/<kind>" for each worker's own variables;
                   "rank-0/seeds" for the state of random layers, which all workers share;
                   "others" for the variables that Keras does not list;
                   "packed" for a backend's other state;
                   "values" for the arrays among those; "backlog" for the steps that the unused
                   rows of large tables are still to take: see backends/base.py
extras/<name>.csv  what a CSVLogger has written
extras/<name>      pickled: an object's attributes that are not plain data. Format 1 has no
                   "values", and pickles all attributes, and the random state as "random".
"""

import json
import logging
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from sparktf.errors import check_format_version
from sparktf.model import array_groups
from sparktf.store.failures import FullError, StoreError
from sparktf.store.location import Location
from sparktf.training import plain_data

# 1 has another order of streamed rows, and random seeds that differ by worker. 2 has no "frozen".
FORMAT_VERSION = 3
_NAME = re.compile(r"checkpoint-(\d{9})\.zip")
_LOG = logging.getLogger("sparktf")


@dataclass
class Checkpoint:
    state: dict[str, Any]
    arrays: array_groups.ArrayGroups = field(default_factory=dict)
    extras: dict[str, bytes] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def pickles(self) -> dict[str, bytes]:
        return {name: each for name, each in self.extras.items() if not name.endswith(".csv")}


def write(directory: Location, checkpoint: Checkpoint) -> None:
    """Writes the next checkpoint, and removes the older ones but the last.

    That one is kept for stores on which a file can be cut short.
    """
    earlier = files_in(directory)
    number = int(earlier[-1].name[11:20]) + 1 if earlier else 1
    file, fill = directory / f"checkpoint-{number:09d}.zip", partial(_pack, checkpoint)
    try:
        file.write_with(fill)
    except FullError:
        if len(earlier) < 2 or not _is_whole(earlier[-1]):
            raise
        _remove(earlier[:-1])
        file.write_with(fill)
    _remove(earlier[:-1])


def keep_only_latest(directory: Location) -> None:
    """Removes all checkpoints but the latest, if that is whole. It is for a run that has ended."""
    with suppress(StoreError):
        found = files_in(directory)
        if len(found) > 1 and _is_whole(found[-1]):
            _remove(found[:-1])


def _pack(checkpoint: Checkpoint, sink: IO[bytes]) -> None:
    with zipfile.ZipFile(sink, "w") as archive:
        groups: array_groups.ArrayGroups = {**checkpoint.arrays, "values": []}
        values = plain_data.encode(checkpoint.values, groups["values"])
        counts = {group: len(arrays) for group, arrays in groups.items()}
        state = {"format_version": FORMAT_VERSION, "arrays": counts, "values": values}
        archive.writestr("state.json", json.dumps(state | checkpoint.state))
        array_groups.write(archive, groups)
        for name, content in checkpoint.extras.items():
            archive.writestr(f"extras/{name}", content)


def _is_whole(file: Location) -> bool:
    with file.reading(buffered=False) as source:
        return zipfile.is_zipfile(source)


def _remove(files: list[Location]) -> None:
    with suppress(StoreError):  # the next checkpoint removes what is left
        for file in files:
            file.remove_file()


def read_latest(directory: Location, scratch: Path | None = None) -> tuple[str, Checkpoint] | None:
    for file in reversed(files_in(directory)):
        try:
            return file.name, read(file, scratch)
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
            _LOG.warning("Passing over the damaged checkpoint %s: %s", file, error)
    return None


def read(file: Location, scratch: Path | None = None) -> Checkpoint:
    """Reads a checkpoint. With `scratch`, large weights and optimizer state wait there."""
    with file.reading() as source, zipfile.ZipFile(source) as archive:
        state = json.loads(archive.read("state.json"))
        check_format_version(f"The checkpoint {file}", state.pop("format_version"), FORMAT_VERSION)
        found: dict[str, list[Any]] = {}
        for group, array in array_groups.one_by_one(archive):
            if scratch and group in ("weights", "optimizers"):
                found.setdefault(group, []).append(array_groups.copy_of(array, scratch))
            else:
                found.setdefault(group, []).append(array)
        arrays = {
            group: found[group] if count else [] for group, count in state.pop("arrays").items()
        }
        names = [name for name in archive.namelist() if name.startswith("extras/")]
        values = plain_data.decode(state.pop("values", {}), arrays.pop("values", []))
        return Checkpoint(state, arrays, {name[7:]: archive.read(name) for name in names}, values)


def files_in(directory: Location) -> list[Location]:
    return [file for file in directory.children() if _NAME.fullmatch(file.name)]
