"""The files of a trained model, and how they travel as one."""

import io
import zipfile
from pathlib import Path
from typing import IO

SIGNATURE = "signature.json"
SAVED_MODEL = "saved_model"  # `preprocess` and the model; all that prediction needs
PREPROCESS = "preprocess"  # a SavedModel of `preprocess` alone, to evaluate and to train on
TORCH_MODEL = "torch_model"  # on PyTorch, in place of both and of KERAS_FILE: see network_files.py
NOTES = "notes.json"
OBJECTS = "objects.zip"  # a Snapshot; saved only if KERAS_FILE is not the whole model
KERAS_FILE = "model.keras"
OF_ORCA = ("sparktf.json", KERAS_FILE, "state.npz")  # what its SavedModel has in EXTRA
WEIGHTS = "weights.npz"  # for a model that only its build function is sure to restore
OPTIMIZERS = "optimizers.npz"  # beside WEIGHTS
BASE_FILE = "base.keras"  # in place of KERAS_FILE, without what LoRA has learnt
STATE = "state.npz"  # LoRA's factors, and the optimizer of a partly frozen model or a task
ARCHIVES = (KERAS_FILE, BASE_FILE, STATE, OBJECTS, WEIGHTS, OPTIMIZERS)
PIECES, PIECE_LIST = "pieces.bin", "pieces.json"  # in place of large ARCHIVES: see pieces.py
BUILT = "built.json"  # the input shapes of the layers, for a model that cannot be called
EXTRA = "assets.extra"  # where a SavedModel has room for other tools' files


def pack(directory: Path, destination: Path | IO[bytes]) -> None:
    with zipfile.ZipFile(destination, "w") as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, path.relative_to(directory))


def packed(directory: Path) -> bytes:
    buffer = io.BytesIO()
    pack(directory, buffer)
    return buffer.getvalue()


def size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*"))


def unpack(source: Path | IO[bytes], directory: Path) -> None:
    with zipfile.ZipFile(source) as archive:
        archive.extractall(directory)
