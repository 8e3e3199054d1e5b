"""Saves and opens Keras's own files, with the user's custom objects."""

import json
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import keras
from packaging.version import Version

from sparktf.backends.tensorflow.copying import (
    custom_objects,
    large_weights,
    late_layers,
    legacy_files,
    shared_layers,
)
from sparktf.backends.tensorflow.patches import saving as patches
from sparktf.errors import SparkTFError
from sparktf.model import KERAS_SUFFIXES, adaptable, keras_internals, keras_versions, libraries
from sparktf.model.locking import lock
from sparktf.store.location import Location

patches.allow_saving_beside_numpy_1()
patches.allow_pickling_layers()

# Keras writes these short names into an .h5 file, and then does not know them.
_SHORT_NAMES = ("mse", "mae", "mape", "msle", "kld", "MSE", "MAE", "MAPE", "MSLE", "KLD")

_STATES, _BUILT = "adapted.json", "built.json"  # entries that Keras ignores


def save(model: keras.Model, path: Path) -> dict[str, Any]:
    """Writes a .keras file, and returns the custom objects that are needed to open it."""
    with lock, without_warnings():
        objects = custom_objects.find(model)
        with (
            custom_objects.named_lambdas(objects),
            patches.weights_through_disk(),
            patches.activity_regularizers_in_configs(),
            patches.all_arguments_in_loss_configs(),
            patches.layers_without_state(),
        ):
            if libraries.is_legacy(model):
                legacy_files.save(model, path)
            else:
                model.save(path)
    with zipfile.ZipFile(path, "a") as archive:
        config = archive.read("config.json").decode()
        if states := adaptable.fragile_states(model):
            archive.writestr(_STATES, json.dumps(states))
        if not libraries.is_legacy(model) and (built := late_layers.built_without_a_shape(model)):
            archive.writestr(_BUILT, json.dumps(built))
    # A function that a layer makes for itself is not needed, and would drag that layer along.
    return {
        name: value
        for name, value in objects.items()
        if isinstance(value, type) or _refers_to(config, name)
    }


def _refers_to(config: str, function_name: str) -> bool:
    """Returns whether a config refers to the function, and does not just have it as a "name".

    A layer may have the same name, as the second Lambda of a process has in "lambda_1".
    """
    return bool(re.search(f'(?<!"name"): {re.escape(json.dumps(function_name))}', config))


def load(path: Path, objects: Mapping[str, Any], optimizer_state: bool = True) -> keras.Model:
    """Opens a .keras or .h5 file with these custom objects.

    Without `optimizer_state`, which may be twice the weights' size, the optimizer is unbuilt.
    """
    if legacy_files.is_own(path):
        with lock, without_warnings():
            return legacy_files.load(path, objects, optimizer_state)
    if path.suffix != ".keras":
        return load_h5(path, objects, compile=True)
    making = patches.model_from_config(partial(_model_from_config, optimizer_state))
    with (
        lock,
        without_warnings(),
        making,
        patches.weights_through_disk(),
        patches.layers_without_state(),
    ):
        # Only a scope comes before what is registered, which may since have been defined anew.
        known = _in_scope(objects)
        with large_weights.loading_in_slices(), keras.saving.custom_object_scope(known):
            model = keras.saving.load_model(path, custom_objects=known)
        with zipfile.ZipFile(path) as archive:
            if _STATES in archive.namelist():
                adaptable.restore_fragile(model, json.loads(archive.read(_STATES)))
            if _BUILT in archive.namelist():
                late_layers.build_without_a_shape(model, json.loads(archive.read(_BUILT)))
        late_layers.restore(model, path)
    return model


def _in_scope(objects: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `objects` with those of the caller's custom object scope, which a new one hides."""
    return {**keras_internals.objects_in_scope(), **objects}


def load_h5(path: Path, objects: Mapping[str, Any], compile: bool) -> keras.Model:
    known = {**{name: keras.losses.get(name) for name in _SHORT_NAMES}, **objects}
    with lock, without_warnings(), keras.saving.custom_object_scope(known):
        return keras.saving.load_model(path, compile=compile)


def config_of(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))


def _model_from_config(
    optimizer_state: bool, config: dict[str, Any], objects: Any, safe_mode: bool
) -> keras.Model:
    config = keras_versions.with_present_names(config)
    repeats = shared_layers.take_from(config)
    if optimizer_state and not repeats:
        return keras.saving.deserialize_keras_object(config, objects, safe_mode)
    compilation = config.pop("compile_config", None)
    model = keras.saving.deserialize_keras_object(config, objects, safe_mode)
    model = shared_layers.tied(model, repeats) if repeats else model
    if compilation:
        with keras.saving.custom_object_scope(objects or {}):
            if optimizer_state:
                model.compile_from_config(compilation)
            else:
                custom_objects.compile_unbuilt(model, compilation)
    return model


def load_for_user(
    path: Path, objects: Mapping[str, Any], optimizer_state: bool = True, as_legacy: bool = False
) -> keras.Model:
    """Opens a model's file, and raises a SparkTFError that says what to do if that fails.

    A file from Keras 2 goes to tf_keras if that is asked for, or if Keras 3 cannot open it.
    """
    is_old = legacy_files.is_from_keras_2(path) and not legacy_files.is_own(path)
    try:
        if is_old and not (as_legacy or libraries.switches()):
            with suppress(TypeError, ValueError, OSError, AttributeError, ImportError):
                return load(path, objects, optimizer_state)
        return legacy_files.load(path, objects) if is_old else load(path, objects, optimizer_state)
    except (TypeError, ValueError, OSError) as error:
        reason = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
        if "Could not locate" not in reason and (newer := _newer_writer(path)):
            raise SparkTFError(
                f"Keras {newer} saved this model, and Keras {keras.__version__} cannot open it. "
                f"Upgrade Keras, or fit the model again with this one. {reason[:1000]}"
            ) from error
        raise SparkTFError(
            "Cannot open the Keras model. Its custom classes and functions must be registered with "
            "keras.saving.register_keras_serializable, or be given in a "
            "keras.saving.custom_object_scope. Give a lambda there, by the name that follows, such "
            f"as lambda_0. {reason[:1000]}"
        ) from error


def _newer_writer(path: Path) -> str | None:
    """The version of Keras that wrote a .keras file, if that is later than this one."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive, suppress(KeyError):
        writer = json.loads(archive.read("metadata.json"))["keras_version"]
        return writer if Version(writer) > Version(keras.__version__) else None
    return None


def open_model_file(file: Location) -> keras.Model:
    if not file.name.endswith(KERAS_SUFFIXES):
        raise SparkTFError(
            f"{file} is neither a .keras or .h5 file nor a SavedModel's directory. Open a saved "
            "KerasModel with KerasModel.load()."
        )
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        file.download(Path(directory, file.name))
        return load_for_user(Path(directory, file.name), {})


@contextmanager
def without_warnings() -> Iterator[None]:
    """Silences Keras's warnings about unbuilt models, skipped variables and `compile`.

    Unbuilt models and optimizers are expected here, and a lost `compile` is reported.
    """
    with warnings.catch_warnings():
        for start in ("You are saving a model that", "Skipping variable loading", r"`compile\(\)`"):
            warnings.filterwarnings("ignore", start)
        yield
