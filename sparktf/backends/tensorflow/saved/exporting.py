"""Writes a trained model in a format that loads without sparktf."""

import shutil
import tempfile
from pathlib import Path

from sparktf.backends.tensorflow.saved.trained_model import TrainedModel
from sparktf.errors import SparkTFError
from sparktf.model import KERAS_SUFFIXES
from sparktf.model.saved import files, replacing
from sparktf.store.location import Location

_LEFT_BY_A_FAILURE = {"fingerprint.pb", "variables", "assets", files.EXTRA}


def export(trained: TrainedModel, destination: Location) -> None:
    is_file = destination.name.endswith(KERAS_SUFFIXES)
    if not is_file and not (destination / replacing.GRAPH).exists():
        names = {each.name for each in destination.children()}
        if not names <= _LEFT_BY_A_FAILURE:
            raise SparkTFError(f"{destination} holds other files. Export to a new directory.")
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        local = Path(directory, destination.name)
        _write(trained, local)
        if is_file:
            destination.parent.make_directory(private=False)
            destination.upload(local)
        else:
            replacing.put(local, destination)


def _write(trained: TrainedModel, path: Path) -> None:
    if path.suffix not in KERAS_SUFFIXES:
        trained.check_servable()
        shutil.copytree(trained.directory / files.SAVED_MODEL, path)
        (path / files.EXTRA).mkdir(exist_ok=True)
        shutil.copyfile(trained.directory / files.SIGNATURE, path / files.EXTRA / files.SIGNATURE)
    elif trained.is_graph_only:
        raise trained.no_keras_model()
    elif trained.has_preprocess:
        raise SparkTFError(
            f"A {path.suffix} file cannot hold `preprocess`. Export a SavedModel by giving a path "
            "without that ending, or save the network alone with keras_model.save()."
        )
    elif path.suffix == ".keras" and _has_plain_keras_file(trained):
        shutil.copyfile(trained.archives / files.KERAS_FILE, path)
    else:
        from sparktf.backends.tensorflow.saved import keras_exports
        from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs

        batches = BatchSpecs.from_plain(trained.notes.batches)
        keras_exports.export(trained.load_keras_model(), path, batches)


def _has_plain_keras_file(trained: TrainedModel) -> bool:
    """Returns whether the saved .keras file is the whole model, and plain Keras can open it.

    A loaded model's file can be handed on without the user's classes, which it may lack.
    """
    from sparktf.backends.tensorflow.saved import keras_exports

    file = trained.archives / files.KERAS_FILE
    return file.exists() and not trained.notes.lost and keras_exports.opens_as_it_is(file)
