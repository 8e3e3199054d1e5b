"""What a fit's workers hand back."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sparktf.cluster.protocol import LARGEST_CARRIED_BYTES
from sparktf.model.saved import files
from sparktf.store.failures import FullError
from sparktf.store.location import Location
from sparktf.store.sealed import SealedFile


@dataclass(frozen=True)
class FitOutcome:
    history: dict[str, list[Any]]
    model: SealedFile | bytes | None = None  # packed; as bytes if the store had no room for it
    state: SealedFile | None = None
    saving_seconds: float = 0


def pack_result(directory: Path, result: Location) -> SealedFile | bytes:
    """Packs a trained model's files for `FitOutcome.model`."""
    try:
        return SealedFile.write_with(result, partial(files.pack, directory))
    except FullError:
        if files.size(directory) > LARGEST_CARRIED_BYTES:
            raise
        return files.packed(directory)
