"""Traces a model on given inputs, to learn what it returns and whether it can be served."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.signature import (
    fixed_batch,
    graphs,
    masking,
    own_methods,
    preprocessor,
    tensors,
)
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.errors import SparkTFError
from sparktf.model import masks, tasks
from sparktf.model.keras_versions import stated_inputs
from sparktf.model.libraries import overrides
from sparktf.model.signature import Signature
from sparktf.model.signature.outputs import describe_outputs

_LOG = logging.getLogger("sparktf")
_TYPICAL_LENGTH = 128


class CallError(SparkTFError):
    """The model cannot be called on these inputs."""


def completed(model: keras.Model, candidate: Signature, preprocess: Preprocess | None) -> Signature:
    """Adds the outputs, and marks the feeds that may be padded or that hold ids."""
    reads_labels = overrides(model, "compute_loss") or overrides(model, "train_step")
    candidate = replace(candidate, as_called=None, takes_any_labels=reads_labels)
    called = _completed(model, candidate, preprocess, predict=None)
    return as_predicted(model, called, preprocess)


def as_predicted(model: keras.Model, called: Signature, preprocess: Preprocess | None) -> Signature:
    """Returns `called` with the outputs of the model's own `predict` or `predict_step`, if any.

    A model trains whatever that does, so one that cannot be followed only bars scoring.
    """
    if not own_methods.has_own_prediction(model):
        return called
    as_called = replace(called, features=())
    try:
        predicted = _completed(model, called, preprocess, own_methods.predictor_of(model))
        if [feed.ragged for feed in predicted.features] != [x.ragged for x in called.features]:
            raise SparkTFError("Padding would change what its own predict_step or predict returns.")
    except SparkTFError as error:
        return replace(called, outputs=(), unservable=str(error), as_called=as_called)
    shapes = {each.name: each.shape for each in called.outputs}
    outputs = [
        each if shapes.get(each.name) == each.shape else replace(each, loss="none")
        for each in predicted.outputs
    ]
    return replace(predicted, outputs=tuple(outputs), unservable=None, as_called=as_called)


def _completed(
    model: keras.Model,
    candidate: Signature,
    preprocess: Preprocess | None,
    predict: Callable[[Any], Any] | None,
) -> Signature:
    spec, libraries = tensors.serving_spec(candidate), tuple[str, ...]()
    made_labels: list[bool] = []
    if preprocess:
        spec, pads, libraries = _preprocessed_spec(model, candidate, preprocess)
    described, inputs, lengths_vary = [], [], []

    def call(x: Any) -> None:
        prepared, labels = preprocessor.inputs_and_labels(model, x)
        lengths_vary.append(not tasks.has_preprocessor(model) or _may_vary(prepared))
        made_labels.append(labels is not None)
        result = fixed_batch.predict_prepared(model, prepared, predict)
        if any(each.shape.rank and each.shape[0] for each in tf.nest.flatten(result)):
            raise ValueError(f"it does not give a result for each row: {result}")
        described.append(describe_outputs(model, result, graphs.is_squashed))
        inputs.append(x)

    try:
        traced = tf.function(call, autograph=False).get_concrete_function(spec)
    except SparkTFError:
        raise
    except Exception as error:
        given = "what `preprocess` returns" if preprocess else "these columns"
        part = "The model's own predict_step" if predict else "The model"
        raise CallError(
            f"{part} cannot be called on {given}, {spec}. {type(error).__name__}: {error}"
        ) from error
    _check_servable(model, traced, spec, lengths_vary[-1])
    outputs, form = described[-1]
    signature = replace(candidate, outputs=outputs, output_form=form, widest=_widest(traced.graph))
    signature = replace(
        signature,
        is_random=graphs.draws_randomly(traced),
        label_maker=candidate.label_maker or ("preprocessor" if made_labels[-1] else None),
        libraries=tuple(sorted({*libraries, *graphs.libraries(traced)})),
    )
    if preprocess:
        if pads and not masking.ignores_padding(model, spec, predict):
            raise SparkTFError(
                "`preprocess` returns rows of varying length, but the model does not mask its "
                "input, so padding would change its results. Mask it, or return one fixed length, "
                f"and state that with tf.ensure_shape. {masks.advice(model) or ''}".rstrip()
            )
        return signature
    varies = [None in feed.shape for feed in signature.features]
    is_masked = any(varies) and masking.ignores_padding(model, spec, predict)
    if any(varies) and not is_masked and tasks.has_preprocessor(model):
        raise SparkTFError(
            f"The rows of {signature.features[varies.index(True)].name!r} vary in shape, and the "
            "model's preprocessor would take their padding for content. Give them one shape in "
            "`preprocess`, as with tf.image.resize."
        )
    feeds = []
    for at, feed in enumerate(signature.features):
        is_dict = signature.input_form == "dict"
        given = inputs[-1][feed.name] if is_dict else tf.nest.flatten(inputs[-1])[at]
        holds_ids = feed.dtype == "float32" and graphs.is_cast_to_integers(given)
        feeds.append(replace(feed, ragged=is_masked and varies[at], holds_ids=holds_ids))
    return replace(signature, features=tuple(feeds))


def _check_servable(model: keras.Model, traced: graphs.Traced, spec: Any, may_pad: bool) -> None:
    if graphs.calls_python(traced):
        _LOG.warning(
            "The model calls Python through tf.py_function or tf.numpy_function. It trains, but "
            "transform will not work with it, nor will a SavedModel. Use TensorFlow operations."
        )
    if may_pad and graphs.pads_rows(traced) and masking.feels_longer_texts(model, spec):
        raise SparkTFError(
            "The model pads each text to the longest of its batch and does not mask the padding, "
            "so a row's result would depend on its neighbours. Give TextVectorization an "
            "output_sequence_length, or use Embedding(mask_zero=True) and layers that honour it."
        )


def _widest(graph: tf.Graph) -> int:
    shapes = [output.shape for op in graph.get_operations() for output in op.outputs]
    by_row = [shape[1:] for shape in shapes if shape.rank and shape[0] is None]
    return max((math.prod(n or _TYPICAL_LENGTH for n in shape) for shape in by_row), default=1)


def _preprocessed_spec(
    model: keras.Model, signature: Signature, preprocess: Preprocess
) -> tuple[Any, bool, tuple[str, ...]]:
    """What the model gets from `preprocess`, whether that had to be padded, and its libraries."""
    spec = tensors.serving_spec(signature)
    try:
        traced = tensors.traced(preprocess, spec)
        result = traced.structured_outputs
        result = result[0] if signature.label_maker == "preprocess" else result
        padded = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), result)
    except Exception as error:
        raise SparkTFError(
            f"`preprocess` failed on {spec}. It must use TensorFlow operations and return the "
            f"model's input. {type(error).__name__}: {error}"
        ) from error
    if graphs.calls_python(traced):
        raise SparkTFError(
            "`preprocess` calls Python through tf.py_function or tf.numpy_function, which cannot "
            "be saved with the model. Use TensorFlow operations, or do that step in a Spark UDF."
        )
    # A model that takes one length fails on any other, so nothing is padded unseen.
    varies = _may_vary(padded) and _may_vary(stated_inputs(model) or padded)
    is_ragged = any(map(tensors.is_ragged, tf.nest.flatten(result)))
    return padded, is_ragged or (varies and graphs.pads_rows(traced)), graphs.libraries(traced)


def _may_vary(specs: Any) -> bool:
    shapes = [tf.TensorShape(each.shape) for each in tf.nest.flatten(specs)]
    return any(shape.rank and None in shape[1:] for shape in shapes)
