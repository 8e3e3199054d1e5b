"""Writes a trained model as the files that `TrainedModel` reads."""

import json
import logging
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
from sparktf.model.keras_versions import has_reliable_files
from sparktf.model.libraries import is_a
from sparktf.model.saved import files, graph_files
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

    def with_labels(inputs: Any) -> dict[str, tf.Tensor]:
        return _named_with_labels(signature, serve(inputs))

    if signature.unservable:
        (directory / files.BUILT).write_text(json.dumps(late_layers.build_record(model)))
    else:
        functions: dict[str, graph_files.Function] = {"serve": serve}
        if any(output.classes for output in signature.outputs):
            functions["serving_default"] = with_labels
        with gpus.without_cudnn(model):
            graph_files.write(functions, spec, directory / files.SAVED_MODEL)
    if preprocess:
        functions = {"serve": prepare}
        if tensors.takes_training(preprocess):
            augment = tensors.in_graph(preprocess, training=True)
            functions["augment"] = lambda inputs: tensors.model_input(inputs, augment)
        graph_files.write(functions, spec, directory / files.PREPROCESS)
    _save_keras_model(model, directory)


def _named_with_labels(signature: Signature, result: Any) -> dict[str, tf.Tensor]:
    """The outputs as a SavedModel's signature names them, and the predicted text labels."""
    values = tensors.flat_outputs(signature, result)
    numbered = {f"output_{index}": each for index, each in enumerate(values)}
    named = dict(result) if signature.output_form == "dict" else numbered
    for output, scores in zip(signature.outputs, values, strict=True):
        if not output.classes:
            continue
        if output.loss == "binary":
            index = tf.cast(tf.reshape(scores, [-1]) > (0 if output.logits else 0.5), tf.int64)
        else:
            index = tf.argmax(scores, axis=1)
        name = f"predictedLabel_{output.name}" if len(values) > 1 else "predictedLabel"
        named[name] = tf.gather(tf.constant(output.classes), index)
    return named


def _save_keras_model(model: keras.Model, directory: Path) -> None:
    """A model that came from a build function may have no config. Its training is not lost."""
    try:
        keras_files.save(model, directory / files.KERAS_FILE)
    except Exception as error:
        (directory / files.KERAS_FILE).unlink(missing_ok=True)
        _LOG.warning("The model has no .keras file, since Keras cannot save it: %s", error)
    is_subclassed = not is_a(model, "Sequential") and not getattr(model, "inputs", None)
    if (
        is_subclassed
        or source.loses_compilation(model)
        or not (directory / files.KERAS_FILE).exists()
        or _loses_settings(model, directory / files.KERAS_FILE)
    ):
        (directory / files.WEIGHTS).write_bytes(ModelState.of_weights(model).packed)
        (directory / files.OPTIMIZERS).write_bytes(ModelState.of_optimizers(model).packed)


def _loses_settings(model: keras.Model, keras_file: Path) -> bool:
    copy = partial(keras_files.load, keras_file, custom_objects.find(model), optimizer_state=False)
    try:
        if not has_reliable_files() or shared_layers.are_marked(keras_files.config_of(keras_file)):
            copy()
        return likeness.lost_setting(model, copy) is not None
    except Exception:  # a file from which the model cannot be made
        return True
