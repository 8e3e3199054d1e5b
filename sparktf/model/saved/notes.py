"""What is known of a trained model beyond its graphs and its weights, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sparktf.model.saved import files


@dataclass(frozen=True)
class Notes:
    """The content of notes.json. Models of formats 1 and 2 have none, and get these defaults."""

    settings: dict[str, Any] = field(default_factory=dict)  # of Keras and TensorFlow
    batches: dict[str, Any] = field(default_factory=dict)  # see `BatchSpecs`
    # The states that its random numbers have reached.
    layer_seeds: list[list[int]] = field(default_factory=list)
    preprocess_seeds: list[list[int]] = field(default_factory=list)
    default_seed: list[int] | None = None
    # These are known once its .keras file has been written.
    trainability: dict[str, Any] | None = None  # a Trainability, if that file would lose it
    versions: str | None = None  # of Python, Keras and TensorFlow
    lost: str | None = None  # what a copy from that file lacks
    steps: str | None = None  # a Description, against which the classes of a later load are tried

    @classmethod
    def read(cls, directory: Path) -> "Notes":
        file = directory / files.NOTES
        return cls(**json.loads(file.read_text())) if file.exists() else cls()

    def write(self, directory: Path) -> None:
        (directory / files.NOTES).write_text(json.dumps(asdict(self)))
