"""Writes a trained model as the files that `TrainedModel` reads."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from sparktf.model import gpus
from sparktf.model.copying import (
    custom_objects,
    keras_files,
    late_layers,
    likeness,
    shared_layers,
    source,
)
from sparktf.model.copying.state import ModelState
from sparktf.model.keras_internals import owners_of
from sparktf.model.keras_versions import has_reliable_files
from sparktf.model.saved import files
from sparktf.model.signature import Signature, fixed_batch, tensors
from sparktf.model.signature.tensors import Preprocess

_LOG = logging.getLogger("sparktf")


def write_model(
    model: keras.Model, signature: Signature, preprocess: Preprocess | None, directory: Path
) -> None:
    directory.mkdir(exist_ok=True)
    (directory / files.SIGNATURE).write_text(signature.to_json())
    spec = tensors.serving_spec(signature)
    in_graph = tensors.in_graph(preprocess) if preprocess else None

    def prepare(inputs: Any) -> Any:
        return tensors.model_input(inputs, in_graph)

    def serve(inputs: Any) -> Any:
        return fixed_batch.predict(model, prepare(inputs))

    if signature.unservable:
        (directory / files.BUILT).write_text(json.dumps(late_layers.build_record(model)))
    else:
        with gpus.without_cudnn(model):
            _export(serve, spec, directory / files.SAVED_MODEL)
    if preprocess:
        _export(prepare, spec, directory / files.PREPROCESS)
    _save_keras_model(model, directory)


def _save_keras_model(model: keras.Model, directory: Path) -> None:
    """A model that came from a build function may have no config. Its training is not lost."""
    try:
        keras_files.save(model, directory / files.KERAS_FILE)
    except Exception as error:
        (directory / files.KERAS_FILE).unlink(missing_ok=True)
        _LOG.warning("The model has no .keras file, since Keras cannot save it: %s", error)
    is_subclassed = not isinstance(model, keras.Sequential) and not hasattr(model, "inputs")
    if (
        is_subclassed
        or source.loses_compilation(model)
        or not (directory / files.KERAS_FILE).exists()
        or _loses_settings(model, directory / files.KERAS_FILE)
    ):
        (directory / files.WEIGHTS).write_bytes(ModelState.of_weights(model).packed)


def _loses_settings(model: keras.Model, keras_file: Path) -> bool:
    copy = partial(keras_files.load, keras_file, custom_objects.find(model), optimizer_state=False)
    try:
        if not has_reliable_files() or shared_layers.are_marked(keras_files.config_of(keras_file)):
            copy()
        return likeness.lost_setting(model, copy) is not None
    except Exception:  # a file from which the model cannot be made
        return True


def _export(function: Callable[[Any], Any], spec: Any, path: Path) -> None:
    """Not through Keras's ExportArchive, which walks the layers and on Python 3.12 may fail."""
    served = tf.train.Checkpoint()  # unlike a tf.Module, it may have its own `variables`
    served.serve = tf.function(function, input_signature=[spec], autograph=False)
    concrete = served.serve.get_concrete_function()
    of_variables = {id(each.handle) for each in concrete.variables}
    captured = [each for each in concrete.captured_inputs if id(each) not in of_variables]
    # A SavedModel must own every table that it uses, whatever the user's code reached it through.
    handles = [each for each in captured if each.dtype == tf.resource]
    served.tables = owners_of(handles) if handles else []
    served.variables = list(concrete.variables)
    served.trainable_variables = [each for each in concrete.variables if each.trainable]
    served.non_trainable_variables = [each for each in concrete.variables if not each.trainable]
    tf.saved_model.save(served, str(path), {"serve": concrete, "serving_default": concrete})
