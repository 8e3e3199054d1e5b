"""Writes a trained model in a format that loads without sparktf."""

import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from sparktf.errors import SparkTFError
from sparktf.model import KERAS_SUFFIXES
from sparktf.model.saved import files
from sparktf.model.saved.trained_model import TrainedModel
from sparktf.store.location import Location

# How a .keras file refers to a function that has no name of its own. See custom_objects.py.
_UNNAMED = re.compile(r'"config": "lambda_\d+"')


def export(trained: TrainedModel, destination: Location) -> None:
    is_file = destination.name.endswith(KERAS_SUFFIXES)
    if not is_file and destination.children() and not (destination / "saved_model.pb").exists():
        raise SparkTFError(f"{destination} holds other files. Export to a new directory.")
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        local = Path(directory, destination.name)
        _write(trained, local)
        for path in [local, *sorted(local.rglob("*"))]:
            target = destination.parent / path.relative_to(directory).as_posix()
            (target if path.is_dir() else target.parent).make_directory(private=False)
            if path.is_file():
                target.upload(path)


def _write(trained: TrainedModel, path: Path) -> None:
    if path.suffix not in KERAS_SUFFIXES:
        trained.check_servable()
        shutil.copytree(trained.directory / files.SAVED_MODEL, path)
    elif trained.has_preprocess:
        raise SparkTFError(
            f"A {path.suffix} file cannot hold `preprocess`. Export a SavedModel by giving a path "
            "without that ending, or save the network alone with keras_model.save()."
        )
    elif _needs_a_lambda(trained.directory / files.KERAS_FILE):
        raise SparkTFError(
            f"A {path.suffix} file cannot hold a lambda, or two functions of one name, and this "
            "model uses one. Define each with def, or export a SavedModel by giving a path without "
            "that ending."
        )
    elif path.suffix != ".keras":
        write_h5(trained.load_keras_model(), path)
    elif (trained.directory / files.KERAS_FILE).exists():
        shutil.copyfile(trained.directory / files.KERAS_FILE, path)
    else:
        raise SparkTFError(
            "Keras cannot save this model, because a class in it has no get_config(). Export a "
            "SavedModel by giving a path without that ending."
        )


def _needs_a_lambda(keras_file: Path) -> bool:
    if not keras_file.exists():
        return False
    with zipfile.ZipFile(keras_file) as archive:
        config = json.loads(archive.read("config.json"))
    # One among the arguments of `compile` does not matter to a load with compile=False.
    return bool(_UNNAMED.search(json.dumps(config["config"])))


def write_h5(model: Any, path: Path) -> None:
    import keras

    from sparktf.model.copying import custom_objects
    from sparktf.model.keras_internals import all_layers

    advice = "Export it as .keras or as a SavedModel."
    for layer in all_layers(model):
        if hasattr(layer, "get_vocabulary"):
            raise SparkTFError(f"An .h5 file cannot hold the vocabulary of {layer.name}. {advice}")
    objects = custom_objects.find(model)
    try:
        with custom_objects.named_lambdas(objects):
            model.save(path)
        keras.saving.load_model(path, custom_objects=objects, compile=False)
    except Exception as error:
        raise SparkTFError(f"An .h5 file cannot hold this model. {advice} {error}") from error
