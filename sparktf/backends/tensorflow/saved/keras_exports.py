"""Writes a .keras or .h5 file for plain Keras, and makes sure that it is the same model."""

import json
import logging
import re
from contextlib import suppress
from pathlib import Path

import keras

from sparktf.backends.tensorflow.copying import (
    custom_objects,
    keras_files,
    legacy_files,
    shared_layers,
)
from sparktf.backends.tensorflow.patches.saving import all_arguments_in_loss_configs
from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.proof.attributes import lost_attribute
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.copying import adapters
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import all_layers, as_if_uncompiled
from sparktf.model.keras_versions import has_reliable_files, is_compiled
from sparktf.model.libraries import is_legacy

_LOG = logging.getLogger("sparktf")
# How a .keras file refers to a function that has no name of its own. See custom_objects.py.
_UNNAMED = re.compile(r'"(config|function)": "lambda_\d+"')


def export(model: keras.Model, path: Path, batches: BatchSpecs) -> None:
    """Writes the model as a .keras or .h5 file, and raises if that cannot hold it.

    If the file would have another loss or other metrics, it is left uncompiled.
    """
    _check_has_no_lambda(model, path)
    if path.suffix == ".h5" and not has_reliable_files():
        with as_if_uncompiled(model):
            write(model, path, batches)
    elif lost := write(model, path, batches):
        _LOG.warning("%s is not compiled, since such a file would lack %s.", path.name, lost)
        with as_if_uncompiled(model):
            write(model, path, batches)
    if path.suffix == ".keras":
        _check_shared_layers(model, path)


def write(model: keras.Model, path: Path, batches: BatchSpecs) -> str | None:
    """Writes the file, and returns what its `compile` would lack, if anything.

    It raises unless the file predicts as the model does.
    """
    objects = custom_objects.find(model)
    try:
        if path.suffix == ".keras":
            keras_files.save(model, path)
            copy = keras_files.load(path, objects, optimizer_state=False)
        else:
            copy = _through_h5(model, path)
    except SparkTFError:
        raise
    except Exception as error:
        reason = " ".join(str(error).rpartition("Exception encountered: ")[2].split())[:500]
        raise cannot_hold(path, f"Its classes may need a get_config(). {reason}") from error
    lost = lost_attribute(model, copy, "predicting")
    predicting = batches.only("predict")
    if lost and not (predicting.specs and _predicts_alike(model, copy, predicting)):
        raise cannot_hold(path, f"It would lack {lost}, which no get_config() returns.")
    if lost or not is_compiled(copy):
        return None
    # An .h5 file gives back a function or an object where the model had its name.
    return lost_attribute(model, copy, "evaluating", resolving=path.suffix == ".h5")


def _predicts_alike(model: keras.Model, copy: keras.Model, predicting: BatchSpecs) -> bool:
    if not adapters.factors_of(model):
        return steps.are_shown_alike(model, copy, predicting)
    # The file has LoRA merged into the weights, so only the other operations can be compared.
    with adapters.switched_off(model), adapters.switched_off(copy):
        own, other = (steps.describe(each, predicting) for each in (model, copy))
    return own.shows_all and own.of_traces().difference(other) is None


def opens_as_it_is(keras_file: Path) -> bool:
    """Whether plain Keras can open a file that `keras_files.save` has written."""
    config = keras_files.config_of(keras_file)
    is_tied = shared_layers.are_marked(config) and not legacy_files.is_own(keras_file)
    return not (is_tied or _UNNAMED.search(json.dumps(config["config"])))


def cannot_hold(path: Path, reason: str) -> SparkTFError:
    return SparkTFError(
        f"A {path.suffix} file cannot hold this model. {reason} Export a SavedModel by giving a "
        "path without that ending."
    )


def _through_h5(model: keras.Model, path: Path) -> keras.Model:
    for layer in all_layers(model):
        if hasattr(layer, "get_vocabulary"):
            raise SparkTFError(
                f"An .h5 file cannot hold the vocabulary of {layer.name}. Export it as .keras or "
                "as a SavedModel."
            )
    objects = custom_objects.find(model)
    with custom_objects.named_lambdas(objects), all_arguments_in_loss_configs():
        model.save(str(path), include_optimizer=is_compiled(model))
    if is_legacy(model):
        return legacy_files.load(path, objects)
    with suppress(Exception):  # Keras tells whoever loads it that it cannot compile
        return keras_files.load_h5(path, objects, compile=True)
    return keras_files.load_h5(path, objects, compile=False)


def _check_has_no_lambda(model: keras.Model, path: Path) -> None:
    """Raises if the model's config refers to a lambda, which plain Keras could not load.

    A lambda among the arguments of `compile` does not matter to a load with compile=False.
    """
    objects = custom_objects.find(model)
    if not any(name.startswith(custom_objects.LAMBDA_PREFIX) for name in objects):
        return
    trial = path.with_name("trial.keras")
    try:
        keras_files.save(model, trial)
        config = keras_files.config_of(trial)["config"]
    except Exception:  # `write` says why
        return
    finally:
        trial.unlink(missing_ok=True)
    if _UNNAMED.search(json.dumps(config)):
        raise SparkTFError(
            f"A {path.suffix} file cannot hold a lambda, or two functions of one name, and this "
            "model uses one. Define each with def, or export a SavedModel by giving a path without "
            "that ending."
        )


def _check_shared_layers(model: keras.Model, path: Path) -> None:
    """Raises if sub-models share a layer, and this Keras cannot open the file.

    Most versions of Keras cannot open such a file.
    """
    if is_legacy(model) or not shared_layers.are_marked(keras_files.config_of(path)):
        return
    try:
        with keras_files.without_warnings():
            keras.saving.load_model(path, custom_objects=custom_objects.find(model), compile=False)
    except Exception as error:
        raise cannot_hold(path, "Its sub-models share a layer.") from error
