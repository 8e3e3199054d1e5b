"""Saves and loads an Estimator's model, here or on any file system that a store can be on."""

import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import keras

from sparktf.backends.tensorflow.copying import custom_objects, keras_files, legacy_files
from sparktf.backends.tensorflow.saved import exporting, keras_exports, keras_parts
from sparktf.backends.tensorflow.saved.foreign import download_tree
from sparktf.copying.state import ModelState
from sparktf.errors import SparkTFError, check_format_version
from sparktf.model.keras_versions import is_compiled
from sparktf.model.libraries import is_legacy
from sparktf.model.saved import files
from sparktf.model.signature import Signature
from sparktf.orca.held_model import HeldModel
from sparktf.store.location import Location

FORMAT_VERSION = 2  # 1 does not say what its .keras file lacks
# Keras 3 cannot train a SavedModel, so the model is in it a second time, under `files.EXTRA`.
_FORMAT, _, _STATE = files.OF_ORCA
_FORMATS = {".keras": "keras", ".h5": "h5", ".hdf5": "h5"}


def save(held: HeldModel, target: Location, save_format: str | None) -> None:
    named = _FORMATS.get(Path(target.name).suffix)
    if save_format not in (None, "tf", "h5", "keras"):
        raise SparkTFError(f"save_format must be 'tf', 'h5' or 'keras', not {save_format!r}.")
    if named and save_format not in (None, named):
        raise SparkTFError(f"save_format={save_format!r} contradicts the name {target.name!r}.")
    chosen = save_format or named
    if chosen in (None, "tf"):
        _save_saved_model(held, target)
        return
    with _uploading(target, f"model.{chosen}") as file:
        if lost := keras_exports.write(held.model, file, held.batches()):
            raise keras_exports.cannot_hold(file, f"It would lack {lost}.")


def load(own: HeldModel | None, origin: Location, objects: Mapping[str, Any]) -> HeldModel:
    """Loads a saved model, and returns the model to hold from now on.

    The saved model takes the place of `own`, unless only `own` has the code that it needs.
    """
    objects = {**(custom_objects.find(own.model) if own else {}), **objects}
    signature = None
    if _is_directory(origin):
        extra = origin / files.EXTRA
        if not (extra / _FORMAT).exists():
            return _from_keras_2(origin, objects)
        about = json.loads((extra / _FORMAT).read())
        check_format_version(f"The model at {origin}", about["format_version"], FORMAT_VERSION)
        signature = Signature.from_json((extra / files.SIGNATURE).read().decode())
        if own and (extra / _STATE).exists():
            own.take(ModelState((extra / _STATE).read()), signature)
            return own
        origin = extra / files.KERAS_FILE
        if not origin.exists():
            raise SparkTFError("This model has no config, so load it with its model_creator.")
        if lost := about.get("lost"):
            raise SparkTFError(
                f"This model's file lacks {lost}, so load it into an Estimator that has the model "
                "or its model_creator."
            )
    with _downloaded(origin) as file:
        as_legacy = own is not None and is_legacy(own.model)
        model = keras_files.load_for_user(file, objects, as_legacy=as_legacy)
        is_whole = file.suffix != ".h5" or _restore_optimizer(model, file, objects)
    if own and not is_compiled(model):
        with _explaining("Cannot give the saved weights to this model"):
            own.model.set_weights(model.get_weights())
        return own
    return HeldModel(model, signature=signature, has_lost_optimizer=not is_whole)


def save_weights(model: keras.Model, target: Location) -> None:
    with _uploading(target, "model.weights.h5") as file, _explaining("Cannot save the weights"):
        model.save_weights(str(file))


def load_weights(model: keras.Model, origin: Location) -> None:
    with _downloaded(origin) as file, _explaining(f"Cannot load weights from {origin}"):
        if file.suffix == ".h5":
            with h5py.File(file) as content:
                is_old = "layer_names" in content.attrs or "model_weights" in content
            file = file if is_old else file.rename(file.with_name("model.weights.h5"))
        with keras_files.without_warnings():
            model.load_weights(str(file))


def _save_saved_model(held: HeldModel, target: Location) -> None:
    trained = held.as_trained()
    trained.check_servable()
    extra = trained.directory / files.SAVED_MODEL / files.EXTRA
    extra.mkdir()
    lost = keras_parts.save_and_compare(held.model, extra / files.KERAS_FILE, held.batches())[1]
    (extra / _FORMAT).write_text(json.dumps({"format_version": FORMAT_VERSION, "lost": lost}))
    if lost:
        (extra / _STATE).write_bytes(ModelState.of(held.model).packed)
    exporting.export(trained, target)


def _from_keras_2(origin: Location, objects: Mapping[str, Any]) -> HeldModel:
    if not (origin / legacy_files.METADATA).exists():
        raise SparkTFError(
            f"{origin} was not written by this Estimator's save() or by Keras 2, so it cannot be "
            "trained. To score a SavedModel, use KerasModel(model=path)."
        )
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        download_tree(origin, Path(directory))
        create = legacy_files.FromSavedModel(files.packed(Path(directory)), objects)
    return HeldModel(create(), create)


def _restore_optimizer(model: keras.Model, h5_file: Path, objects: Mapping[str, Any]) -> bool:
    """Restores the optimizer from an HDF5 file. Returns whether it has all of the file's state."""
    if not is_compiled(model) or is_legacy(model):
        return True
    # Keras has built this optimizer for no variables, so it lost its state and cannot train.
    with keras.saving.custom_object_scope(objects):
        model.compile_from_config(custom_objects.compile_config(model))
    with h5py.File(h5_file) as content:
        group = content.get("optimizer_weights")
        values = [group[name][()] for name in group.attrs["weight_names"]] if group else []
    if len(values) == len(model.optimizer.variables):
        model.optimizer.set_weights(values)
        return True
    return not (values and values[0])  # the count of updates


def _is_directory(location: Location) -> bool:
    if not location.exists():
        raise SparkTFError(f"{location} does not exist.")
    return location.is_directory()


@contextmanager
def _uploading(target: Location, name: str) -> Iterator[Path]:
    """Yields a local path called `name`, and uploads that file to `target` after the block.

    Keras tells formats by the file's name, and the user's file may have any name.
    """
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        yield Path(directory, name)
        target.parent.make_directory(private=False)
        target.upload(Path(directory, name))


@contextmanager
def _downloaded(origin: Location) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        file = Path(directory, "model")
        origin.download(file)
        if not (h5py.is_hdf5(file) or zipfile.is_zipfile(file)):
            raise SparkTFError(f"{origin} is neither a .keras nor an HDF5 file.")
        yield file.rename(file.with_suffix(".h5" if h5py.is_hdf5(file) else ".keras"))


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SparkTFError(f"{what}: {str(error)[:1000]}") from error
