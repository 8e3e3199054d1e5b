"""Puts a SavedModel in the place of another, so that no failure leaves a mixture of the two."""

import ctypes
import os
import shutil
from contextlib import suppress
from pathlib import Path

from sparktf.model.saved import files
from sparktf.store.location import Location

GRAPH = "saved_model.pb"
# What belongs to the old model. Other files, such as TensorFlow Serving's warm-up, are the user's.
_OWN = [GRAPH, "fingerprint.pb", "variables", "assets"]
_OWN += [f"{files.EXTRA}/{name}" for name in (files.SIGNATURE, *files.OF_ORCA)]
_AT_WORKING_DIRECTORY, _RENAME_EXCHANGE = -100, 2


def put(model: Path, destination: Location) -> None:
    """Copies a SavedModel to `destination`, in place of any that is there.

    Only Linux can swap directories. Elsewhere a whole copy waits beside the destination.
    """
    if not (destination / GRAPH).exists():
        _upload(model, destination)
        return
    if destination.is_local:
        destination = Location.parse(os.path.realpath(destination.path))
    beside = destination.parent / f"{destination.name}.replacement"
    beside.remove()
    if destination.is_local:
        with suppress(OSError):
            _swap_in(model, Path(destination.path), Path(beside.path))
            beside.remove()
            return
        beside.remove()
    _upload(model, beside)
    _remove_model(destination)
    _upload(model, destination)
    beside.remove()


def _swap_in(model: Path, destination: Path, beside: Path) -> None:
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if exchange is None:
        raise OSError("This system cannot swap directories.")
    shutil.copytree(destination, beside, symlinks=True, copy_function=os.link)
    _remove_model(Location.parse(str(beside)))
    _upload(model, Location.parse(str(beside)))
    here = _AT_WORKING_DIRECTORY
    if exchange(here, bytes(beside), here, bytes(destination), _RENAME_EXCHANGE):
        raise OSError("This file system cannot swap directories.")


def _remove_model(directory: Location) -> None:
    for name in _OWN:
        (directory / name).remove()


def _upload(model: Path, destination: Location) -> None:
    """Copies a SavedModel's files, the graph last, since that makes a directory a SavedModel."""
    destination.make_directory(private=False)
    for path in sorted(model.rglob("*"), key=lambda each: (each == model / GRAPH, each)):
        target = destination / path.relative_to(model).as_posix()
        if path.is_dir():
            target.make_directory(private=False)
        else:
            target.upload(path)
