"""The files from which other versions of Keras make a trained model, and what those files lack."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from sparktf.backends.tensorflow.copying import archives, custom_objects, keras_files, late_layers
from sparktf.backends.tensorflow.copying.archives import Archive
from sparktf.backends.tensorflow.copying.snapshot import VERSIONS
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.copying.trainability import Trainability
from sparktf.backends.tensorflow.copying.variables import variables_within
from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.proof.attributes import lost_attribute
from sparktf.backends.tensorflow.proof.description import Description
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.copying import adapters, seeds
from sparktf.copying.state import ModelState
from sparktf.errors import SparkTFError
from sparktf.model.libraries import is_legacy
from sparktf.model.saved import files
from sparktf.model.saved.notes import Notes
from sparktf.model.signature import Signature

_LOG = logging.getLogger("sparktf")
_NO_CONFIG = "a class that has no get_config()"


def write(model: keras.Model, signature: Signature, notes: Notes, directory: Path) -> Notes:
    """Writes the model's Keras files and the notes, and returns the notes with its findings."""
    batches = BatchSpecs.from_plain(notes.batches)
    objects = _save_with_state(model, directory, batches)
    if objects is None:
        objects, lost = save_and_compare(model, directory / files.KERAS_FILE, batches)
    else:
        notes, lost = replace(notes, trainability=vars(Trainability.of(model))), None
    lost = lost or _named_variable(objects)
    if lost:
        (directory / files.WEIGHTS).write_bytes(ModelState.of_weights(model).packed)
        (directory / files.OPTIMIZERS).write_bytes(ModelState.of_optimizers(model).packed)
        if not signature.can_be_called:
            (directory / files.BUILT).write_text(json.dumps(late_layers.build_record(model)))
    described = _scoring_steps(model, notes).to_json() if objects and not lost else None
    notes = replace(notes, versions=VERSIONS, lost=lost, steps=described)
    notes.write(directory)
    return notes


def _save_with_state(
    model: keras.Model, directory: Path, batches: BatchSpecs
) -> dict[str, Any] | None:
    """Writes a .keras file and what that loses of a frozen model or a task. Returns its objects.

    None, with nothing written, for any other model and for one that even these would not give back.
    """
    trainability = Trainability.of(model)
    if not (trainability.was_set or custom_objects.has_own_defaults(model)):
        return None
    file = directory / (files.BASE_FILE if trainability.lora else files.KERAS_FILE)
    with suppress(Exception):  # `save_and_compare` says why
        with adapters.switched_off(model):
            objects = keras_files.save(model, file)
        (directory / files.STATE).write_bytes(ModelState.beyond_file(model).packed)
        make_copy = partial(_load_with_state, file, objects, vars(trainability))
        if not (_named_variable(objects) or lost_in_copy(model, make_copy, batches)):
            return objects
    file.unlink(missing_ok=True)
    (directory / files.STATE).unlink(missing_ok=True)
    return None


def _load_with_state(
    file: Path,
    objects: Mapping[str, Any],
    trainability: Mapping[str, Any],
    optimizer_state: bool = True,
) -> keras.Model:
    model = keras_files.load_for_user(file, objects, optimizer_state=False)
    archives.complete(
        model, trainability, file.with_name(files.STATE).read_bytes(), optimizer_state
    )
    return model


def save_and_compare(
    model: keras.Model, file: Path, batches: BatchSpecs
) -> tuple[dict[str, Any], str | None]:
    """Writes a .keras file if it can. Returns the custom objects for it, and what it lacks."""
    try:
        objects = keras_files.save(model, file)
    except Exception as error:
        file.unlink(missing_ok=True)
        _LOG.info("The model has no .keras file, since Keras cannot save it: %s", error)
        return {}, _NO_CONFIG
    return objects, lost_in_copy(model, partial(keras_files.load, file, objects), batches)


def as_archive(model: keras.Model) -> tuple[ModelSource, str | None]:
    """Returns a source with the model as an archive, and what that form lacks.

    It is for a model that is yet to be trained or to be given columns.
    """
    try:
        stored = Archive.of(model)
    except Exception:
        return ModelSource(), _NO_CONFIG
    source = ModelSource(is_legacy=is_legacy(model), **vars(stored))
    return source, lost_in_copy(model, stored.load)


def lost_in_copy(
    model: keras.Model, make_copy: Callable[[], keras.Model], batches: BatchSpecs | None = None
) -> str | None:
    """What a copy from a file lacks. An attribute does not count if the steps can do without it."""
    try:
        copy = make_copy()
    except Exception as error:
        reason = " ".join(str(error).rpartition("Exception encountered: ")[2].split())
        return f"a part that Keras cannot make again ({reason[:200]})"
    lost = lost_attribute(model, copy)
    if lost and batches and "train_step" in batches.specs:
        return None if steps.are_shown_alike(model, copy, batches) else lost
    return lost


def _named_variable(objects: Mapping[str, Any]) -> str | None:
    """Returns words for an error if the user's code names a variable, or else None.

    No file holds such a variable, and training may have changed it.
    """
    names = [name for name, code in objects.items() if variables_within(code)]
    return f"a variable that {names[0]} names" if names else None


def load(
    directory: Path, notes: Notes, objects: Mapping[str, Any], optimizer_state: bool
) -> keras.Model:
    """Returns the model from its Keras files.

    Raises unless the file and the classes at hand give the model that was saved.
    """
    file = directory / files.BASE_FILE
    file = file if file.exists() else directory / files.KERAS_FILE
    if not file.exists():
        raise SparkTFError(
            "Keras could not save this model, because a class in it has no get_config(). Build "
            f"it and call set_weights() with the arrays in {directory / files.WEIGHTS}."
        )
    if notes.lost:
        is_pickled = (directory / files.OBJECTS).exists()
        whole = f" Only {notes.versions} can open all of it." if is_pickled else ""
        raise SparkTFError(
            f"This model's .keras file lacks {notes.lost}.{whole} It can still transform. "
            f"To do without that, open {file} with KerasModel(model=path)."
        )
    if notes.trainability:
        model = _load_with_state(file, objects, notes.trainability, optimizer_state)
    else:
        model = keras_files.load_for_user(file, objects, optimizer_state)
    seeds.restore_within(model, notes.layer_seeds)
    if notes.steps and notes.versions == VERSIONS:
        _check_code(model, notes, directory / files.KERAS_FILE)
    return model


def _check_code(model: keras.Model, notes: Notes, file: Path) -> None:
    assert notes.steps
    if difference := Description.from_json(notes.steps).difference(_scoring_steps(model, notes)):
        if not file.exists():  # one with LoRA merged in
            keras_files.save(model, file)
        raise SparkTFError(
            f"With the present code of {', '.join(custom_objects.find(model))}, this is not the "
            f"model that was saved: it differs in {difference}. Give the old code in a "
            f"keras.saving.custom_object_scope. To use the new code, open {file} with "
            "KerasModel(model=path)."
        )


def _scoring_steps(model: keras.Model, notes: Notes) -> Description:
    batches = BatchSpecs.from_plain(notes.batches).without("train_step")
    return steps.describe(model, batches, chosen=notes.settings).of_traces()
