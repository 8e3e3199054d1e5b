"""Saves and opens Keras's own files, with the user's custom objects."""

import json
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import keras

from sparktf.errors import SparkTFError
from sparktf.model import KERAS_SUFFIXES
from sparktf.model.copying import custom_objects, large_weights, late_layers, shared_layers
from sparktf.model.patches import saving as patches
from sparktf.store.location import Location

patches.allow_saving_beside_numpy_1()

# A tuner's threads share one Keras model, and saving it briefly renames its lambdas.
lock = threading.RLock()


def save(model: keras.Model, path: Path) -> dict[str, Any]:
    """Writes a .keras file, and returns the custom objects that are needed to open it."""
    with lock, without_warnings():
        objects = custom_objects.find(model)
        with custom_objects.named_lambdas(objects), patches.weights_through_disk():
            model.save(path)
    with zipfile.ZipFile(path) as archive:
        config = archive.read("config.json").decode()
    # A function that a layer makes for itself is not needed, and would drag that layer along.
    return {
        name: value
        for name, value in objects.items()
        if isinstance(value, type) or json.dumps(name) in config
    }


def load(path: Path, objects: Mapping[str, Any], optimizer_state: bool = True) -> keras.Model:
    """Without `optimizer_state`, which may be twice the weights' size, the optimizer is unbuilt."""
    making = patches.model_from_config(partial(_model_from_config, optimizer_state))
    with lock, without_warnings(), making, patches.weights_through_disk():
        with large_weights.loading_in_slices():
            model = keras.saving.load_model(path, custom_objects=dict(objects))
        if path.suffix == ".keras":
            late_layers.restore(model, path)
    return model


def config_of(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))


def _model_from_config(
    optimizer_state: bool, text: bytes, objects: Any, compile: bool, safe_mode: bool
) -> keras.Model:
    config = json.loads(text)
    repeats = shared_layers.take_from(config)
    if optimizer_state and not repeats:
        return patches.plain_model_from_config(text, objects, compile, safe_mode)
    model = patches.plain_model_from_config(json.dumps(config), objects, False, safe_mode)
    model = shared_layers.tied(model, repeats) if repeats else model
    if compile and config.get("compile_config"):
        with keras.saving.custom_object_scope(objects or {}):
            if optimizer_state:
                model.compile_from_config(config["compile_config"])
            else:
                custom_objects.compile_unbuilt(model, config["compile_config"])
    return model


def load_for_user(
    path: Path, objects: Mapping[str, Any], optimizer_state: bool = True
) -> keras.Model:
    try:
        return load(path, objects, optimizer_state)
    except (TypeError, ValueError, OSError) as error:
        reason = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
        raise SparkTFError(
            "Cannot open the Keras model. Its custom classes and functions must be registered with "
            "keras.saving.register_keras_serializable, or be given in a "
            "keras.saving.custom_object_scope. Give a lambda there, by the name that follows, such "
            f"as lambda_0. {reason[:1000]}"
        ) from error


def open_model_file(file: Location) -> keras.Model:
    if not file.name.endswith(KERAS_SUFFIXES):
        raise SparkTFError(
            f"{file} is not a .keras or .h5 file. Open a saved KerasModel with KerasModel.load(). "
            "Wrap a SavedModel in a Keras model first, with keras.layers.TFSMLayer."
        )
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        file.download(Path(directory, file.name))
        return load_for_user(Path(directory, file.name), {})


@contextmanager
def without_warnings() -> Iterator[None]:
    """Unbuilt models and optimizers are expected here, and a lost `compile` is reported."""
    with warnings.catch_warnings():
        for start in ("You are saving a model that", "Skipping variable loading", r"`compile\(\)`"):
            warnings.filterwarnings("ignore", start)
        yield
