"""A file in the store that its readers take only as it was written.

Whoever holds a `SealedFile` got it in a signed message, so its digest extends that signature to
a file of any size.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from sparktf.errors import SparkTFError
from sparktf.store.files import Fill
from sparktf.store.location import Location

_PIECE_BYTES = 1 << 22


@dataclass(frozen=True)
class SealedFile:
    location: Location
    digest: bytes

    @classmethod
    def write(cls, location: Location, content: bytes) -> "SealedFile":
        location.write(content)
        return cls(location, hashlib.sha256(content).digest())

    @classmethod
    def write_from(cls, location: Location, origin: IO[bytes]) -> "SealedFile":
        location.write_from(origin)
        return cls(location, digest_of(origin))

    @classmethod
    def write_with(cls, location: Location, fill: Fill) -> "SealedFile":
        with tempfile.TemporaryFile() as file:
            fill(file)
            return cls.write_from(location, file)

    def read(self) -> bytes:
        content = self.location.read()
        self._check(hashlib.sha256(content).digest())
        return content

    def copy_into(self, file: IO[bytes]) -> None:
        """Copies the content into `file`, and raises if it is not what was written.

        The copy is what is checked, since the store may answer a second read differently.
        """
        with self.location.reading(buffered=False) as origin:
            shutil.copyfileobj(origin, file, _PIECE_BYTES)
        self._check(digest_of(file))
        file.seek(0)

    @contextmanager
    def reading(self) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            self.copy_into(file)
            yield file

    def _check(self, digest: bytes) -> None:
        if digest != self.digest:
            raise changed_error(self.location)


def changed_error(location: Location) -> SparkTFError:
    return SparkTFError(
        f"{location} is not what this job wrote there, so it was not loaded. Find out who else "
        "can write to the store, and set `store` to a place that only you can."
    )


def digest_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    digest = hashlib.sha256()
    while piece := file.read(_PIECE_BYTES):
        digest.update(piece)
    return digest.digest()
