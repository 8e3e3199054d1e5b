"""Keeps a model's frozen weights out of its checkpoints.

A run stores them once, in frozen.zip, since the model that resumes it may have drawn other values.
A weight counts as frozen while it is not trainable and has the value that it began with.
"""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, Any

import numpy as np

from sparktf.errors import SparkTFError
from sparktf.model import array_groups
from sparktf.model.state_access import numpy_type, view_of
from sparktf.store.failures import NotFoundError
from sparktf.store.location import Location

FILE = "frozen.zip"
_FEWEST_VALUES = 1 << 18  # fewer are not worth a file

# The checksum of each frozen weight, by its position among the model's. JSON's keys are text.
Checksums = Mapping[str, int]


def checksum(value: np.ndarray) -> int:
    return zlib.crc32(np.ravel(value).view(np.uint8).data)


class FrozenWeights:
    def __init__(self, weights: Sequence[Any]) -> None:
        self._weights = {str(at): each for at, each in enumerate(weights)}
        places = [at for at, x in self._weights.items() if not x.trainable and x.dtype != "string"]
        if sum(math.prod(self._weights[at].shape) for at in places) < _FEWEST_VALUES:
            places = []
        self._checksums = {at: self._present_checksum(at) for at in places}
        self._is_stored = False

    def unchanged(self) -> Checksums:
        """Returns the checksums of the weights that a checkpoint taken now can leave out."""
        known = self._checksums.items()
        self._checksums = {at: each for at, each in known if each == self._present_checksum(at)}
        return self._checksums

    def besides(self, left_out: Checksums) -> list[Any]:
        return [each for at, each in self._weights.items() if at not in left_out]

    def store(self, directory: Location, left_out: Checksums) -> bool:
        """Writes the weights in `left_out` to frozen.zip, once. It runs beside the steps.

        Returns False if a callback has changed one of them since `unchanged`.
        """
        if left_out and not self._is_stored:
            written: dict[str, int] = {}
            (directory / FILE).write_with(partial(self._write, list(left_out), written))
            self._is_stored = written == left_out
        return self._is_stored or not left_out

    def restore(self, directory: Location, left_out: Checksums) -> None:
        """Restores the weights in `left_out`, reading only those whose values differ here."""
        present = {at: self._present_checksum(at) for at in left_out if at in self._weights}
        differing = [at for at in present if present[at] != left_out[at]]
        try:
            if differing:
                self._read(directory / FILE, {at: left_out[at] for at in differing})
        except (NotFoundError, zipfile.BadZipFile, KeyError, ValueError) as error:
            raise SparkTFError(
                f"This model's frozen weights are not the run's, and {directory / FILE} cannot "
                f"give those. Resume with the model that the run began with. {error}"
            ) from error
        self._checksums, self._is_stored = dict(left_out), bool(left_out)

    def _present_checksum(self, place: str) -> int:
        return checksum(view_of(self._weights[place]))

    def _write(self, places: list[str], written: dict[str, int], sink: IO[bytes]) -> None:
        with zipfile.ZipFile(sink, "w") as archive:
            for at in places:
                value = np.asarray(self._weights[at].numpy())
                written[at] = checksum(value)
                array_groups.write(archive, {at: [value]})

    def _read(self, file: Location, wanted: Checksums) -> None:
        with file.reading() as source, zipfile.ZipFile(source) as archive:
            for at, expected in wanted.items():
                with archive.open(f"{at}/0.npy") as entry:
                    value = np.asarray(np.load(entry), numpy_type(self._weights[at]))
                if checksum(value) != expected:
                    raise ValueError("It has other values than the checkpoint refers to.")
                self._weights[at].assign(value)
