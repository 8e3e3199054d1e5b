"""Saves and opens the files of tf_keras, and of the Keras 2 within TensorFlow before 2.16."""

import io
import json
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

import h5py

from sparktf.backends.tensorflow.copying import custom_objects
from sparktf.backends.tensorflow.patches.replacing import replacing
from sparktf.copying.state import ModelState
from sparktf.errors import SparkTFError
from sparktf.model import libraries
from sparktf.model.keras_versions import is_compiled

# tf_keras ignores this entry, and would itself lose the state of its older optimizers.
_OPTIMIZERS = "optimizers.npz"
METADATA = "keras_metadata.pb"  # of a SavedModel that it can train


def save(model: Any, path: Path) -> None:
    def by_name(layer: Any, function: Any, allow_raw: bool = False) -> Any:
        """Saves a Lambda's function by its name, as Keras 3 does.

        Bytecode would lose the function's globals.
        """
        if isinstance(function, FunctionType):
            return library.saving.get_registered_name(function), "function", None
        return plain(layer, function, allow_raw)

    library = libraries.import_legacy()
    plain = library.layers.Lambda._serialize_function_to_config
    with replacing(library.layers.Lambda, "_serialize_function_to_config", by_name):
        model.save(str(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(_OPTIMIZERS, ModelState.of_optimizers(model).packed)


def is_own(path: Path) -> bool:
    """Returns whether this module's `save` wrote the file."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return _OPTIMIZERS in archive.namelist()


def is_from_keras_2(path: Path) -> bool:
    with suppress(OSError, KeyError, zipfile.BadZipFile):
        if h5py.is_hdf5(path):
            with h5py.File(path) as content:
                return str(content.attrs["keras_version"]).lstrip("b'").startswith("2.")
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("metadata.json"))["keras_version"].startswith("2.")
    return False


def load(path: Path, objects: Mapping[str, Any], optimizer_state: bool = True) -> Any:
    library = libraries.import_legacy()
    with library.saving.custom_object_scope(dict(objects)):
        if not is_own(path):
            return library.models.load_model(str(path))
        model = library.models.load_model(str(path), compile=False)
        with zipfile.ZipFile(path) as archive:
            if compilation := json.loads(archive.read("config.json")).get("compile_config"):
                custom_objects.compile_unbuilt(model, compilation)
            if optimizer_state and is_compiled(model):
                ModelState(archive.read(_OPTIMIZERS)).restore(model)
    return model


def reduced_layer(layer: Any) -> tuple[Any, ...]:
    """Returns how pickle is to remake a layer, from its config and its weights.

    By itself, pickle fails on the tables of a lookup layer.
    """
    built = layer.get_build_config() if layer.built else None
    return _make_layer, (type(layer), layer.get_config(), built, layer.get_weights())


def _make_layer(kind: Any, config: Any, built: Any, weights: list[Any]) -> Any:
    layer = kind.from_config(config)
    if built and not layer.built:
        layer.build_from_config(built)
    layer.set_weights(weights)
    if hasattr(layer, "finalize_state"):
        layer.finalize_state()
    return layer


@dataclass(frozen=True)
class FromSavedModel:
    """Makes the model anew, since layers that come from a SavedModel may have no config."""

    packed: bytes
    objects: Mapping[str, Any]

    def __call__(self) -> Any:
        # Its tables have read their files by the time that it returns.
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            zipfile.ZipFile(io.BytesIO(self.packed)).extractall(directory)
            try:
                return load(Path(directory), self.objects)
            except (ValueError, TypeError, OSError) as error:
                raise SparkTFError(
                    f"tf_keras cannot open this SavedModel. Give load() its custom_objects. {error}"
                ) from error
