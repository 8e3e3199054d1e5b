"""Writes a trained model as the files that `TrainedModel` reads."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import gpus, settings
from sparktf.backends.tensorflow.copying.snapshot import Snapshot
from sparktf.backends.tensorflow.patches.tracing import fresh_draws
from sparktf.backends.tensorflow.proof.attributes import lost_attribute
from sparktf.backends.tensorflow.saved import graph_files, keras_parts
from sparktf.backends.tensorflow.saved.trimming import Trimming
from sparktf.backends.tensorflow.signature import fixed_batch, own_methods, preprocessor, tensors
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.copying import seeds
from sparktf.errors import SparkTFError
from sparktf.model.libraries import is_legacy
from sparktf.model.locking import lock
from sparktf.model.saved import files
from sparktf.model.saved.notes import Notes
from sparktf.model.signature import Signature


def write_model(
    model: keras.Model,
    signature: Signature,
    preprocess: Preprocess | None,
    batches: BatchSpecs,
    directory: Path,
) -> None:
    write_graphs(model, signature, preprocess, directory)
    notes = Notes(
        settings=settings.of_this_process(is_legacy(model)),
        batches=batches.to_plain(),
        layer_seeds=seeds.states_within(model),
        preprocess_seeds=seeds.states_within(preprocess),
        default_seed=seeds.default_state(),
    )
    if snapshot := _faithful_snapshot(model):
        with (directory / files.OBJECTS).open("wb") as file:
            snapshot.write(file)
        notes.write(directory)
    else:
        keras_parts.write(model, signature, notes, directory)


def _faithful_snapshot(model: keras.Model) -> Snapshot | None:
    """Returns a snapshot of the model, or None if it cannot be copied without loss.

    What a function has built on a worker may hold something that cannot be copied.
    """
    with suppress(SparkTFError):
        snapshot = Snapshot.of({"the model": model}, whole_modules=False)
        if lost_attribute(model, snapshot.load_first(), "evaluating") is None:
            return snapshot
    return None


def write_graphs(
    model: keras.Model, signature: Signature, preprocess: Preprocess | None, directory: Path
) -> None:
    """Writes all that scoring needs: the signature and the SavedModels."""
    directory.mkdir(exist_ok=True)
    spec = tensors.serving_spec(signature)
    in_graph = tensors.in_graph(preprocess) if preprocess else None
    if not signature.unservable:
        with lock, gpus.without_cudnn(model), fresh_draws():
            serve, trims_padding = _traced_serving(model, signature, in_graph)
            functions: dict[str, graph_files.Function] = {"serve": lambda inputs: serve(inputs)}
            if any(output.classes for output in signature.outputs):
                functions["serving_default"] = lambda x: _named_with_labels(signature, serve(x))
            graph_files.write(functions, spec, directory / files.SAVED_MODEL)
        signature = replace(signature, trims_padding=trims_padding)
    (directory / files.SIGNATURE).write_text(signature.to_json())
    if preprocess:
        functions = {"serve": lambda inputs: tensors.preprocessed(inputs, in_graph)}
        if tensors.takes_training(preprocess):
            augment = tensors.in_graph(preprocess, training=True)
            functions["augment"] = lambda inputs: tensors.preprocessed(inputs, augment)
        graph_files.write(functions, spec, directory / files.PREPROCESS, with_signatures=False)


def _traced_serving(
    model: keras.Model, signature: Signature, preprocess: Preprocess | None
) -> tuple[graph_files.Function, bool]:
    """Returns a function from the features to the predictions, and whether it trims their padding.

    It is traced here, since saving would trace a function twice for each signature.
    """

    def traced(function: graph_files.Function) -> Any:
        spec = tensors.serving_spec(signature)
        return tf.function(function, autograph=False).get_concrete_function(spec)

    prepare = traced(
        lambda x: preprocessor.inputs_for(model, tensors.model_input(signature, x, preprocess))
    )
    if trimming := Trimming.of(model, signature, prepare.structured_outputs):
        return traced(lambda x: trimming.predict(prepare(x))), True
    call = own_methods.predictor_of(model)
    return traced(lambda x: fixed_batch.predict_prepared(model, prepare(x), call)), False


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
