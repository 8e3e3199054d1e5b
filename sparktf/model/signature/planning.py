"""Works out a model's signature on the driver, by matching columns to inputs and tracing it."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from sparktf.columns.feeds import LARGEST_EXACT_FLOAT32, Feed, joined_shape
from sparktf.errors import SparkTFError
from sparktf.model import gpus
from sparktf.model.copying.source import ModelSource
from sparktf.model.keras_internals import all_layers
from sparktf.model.keras_versions import declared_input, dtype_of, stated_inputs
from sparktf.model.libraries import is_a, overrides
from sparktf.model.signature import (
    ColumnSpec,
    Signature,
    assign,
    fixed_batch,
    flat_columns,
    graphs,
    masking,
    tensors,
)
from sparktf.model.signature.outputs import describe_outputs
from sparktf.model.signature.targets import check_feed
from sparktf.model.signature.tensors import Preprocess
from sparktf.staging.tables import Prepared

_LOG = logging.getLogger("sparktf")
_LOOKUPS = ("layers.IntegerLookup", "layers.Hashing", "layers.Embedding")
_TYPICAL_LENGTH = 128


def declared_signature(model: keras.Model, feature_cols: ColumnSpec) -> Signature | None:
    """The inputs of a model that states them. A subclassed or unbuilt one does not."""
    declared = declared_input(model)
    if declared is None:
        return None
    if isinstance(declared, Mapping):
        form, inputs = "dict", dict(declared)
    else:
        form = "list" if isinstance(declared, list | tuple) else "single"
        inputs = {each.name: each for each in model.inputs}
    flat = declared if form == "list" else inputs.values()
    if not all(is_a(each, "KerasTensor") for each in flat):
        raise SparkTFError("A model's inputs must be one Input, or a flat list or dict of them.")
    groups = assign(feature_cols, list(inputs), form, "feature_cols", "input")
    feeds = [
        Feed(name, columns, dtype_of(each).replace("bfloat16", "float32"), tuple(each.shape[1:]))
        for (name, each), columns in zip(inputs.items(), groups, strict=True)
    ]
    return Signature(tuple(feeds), form)


def plan_training(
    source: ModelSource,
    model: keras.Model,
    feature_cols: ColumnSpec,
    preprocess: Preprocess | None,
    data: Prepared,
    earlier: Signature | None = None,
) -> Signature:
    """`model` is a copy made from `source`, and may get built. It may have had a signature."""
    declared = None if preprocess else declared_signature(model, feature_cols)
    if earlier and earlier.features:
        candidates = [replace(earlier.bound_to(feature_cols), unservable=None)]
    elif preprocess:
        feeds = [
            own_feed(name, (name,), data, own_type=True) for name in flat_columns(feature_cols)
        ]
        candidates = [Signature(tuple(feeds), "columns")]
    else:
        candidates = [declared] if declared else list(_guesses(model, feature_cols, data))
    failures = []
    for candidate in candidates:
        try:
            with gpus.without_cudnn(model):
                signature = _traced(model, candidate, preprocess)
            break
        except _CallError as error:
            failures.append(error)
            model = source.load(optimizer_state=False)  # a failed call can leave it half built
    else:
        if not overrides(model, "train_step") and not model.run_eagerly:
            raise failures[0]
        signature = replace(candidates[0], unservable=str(failures[0]))
    for feed in signature.features:
        _check_mask_survives(model, feed, data)
        check_feed(feed, data)
        _check_ids_survive(model, feed, data)
    return signature.with_types(data.types)


def plan_trained(
    model: keras.Model,
    feature_cols: ColumnSpec,
    preprocess: Preprocess | None = None,
    columns: Signature | None = None,
) -> Signature:
    """For a model that was trained elsewhere. `columns` has what `preprocess` takes."""
    candidate = columns or declared_signature(model, feature_cols) or _as_built(model, feature_cols)
    if candidate is None:
        raise SparkTFError(
            "This model does not state its inputs. Wrap it as keras.Model(inputs, model(inputs)), "
            "where `inputs` are keras.Input objects."
        )
    with gpus.without_cudnn(model):
        return _traced(model, candidate, preprocess)


def warn_if_scoring_is_random(preprocess: Preprocess, signature: Signature) -> None:
    if graphs.draws_randomly(tensors.traced(preprocess, tensors.serving_spec(signature))):
        _LOG.warning(
            "`preprocess` draws random numbers when it scores, so one row will get different "
            "predictions. Give it a parameter `training`, and augment only where that is true."
        )


def build_if_needed(
    model: keras.Model, signature: Signature, preprocess: Preprocess | None
) -> None:
    """Makes the weights of a model that has not been called yet."""
    if not signature.unservable and not all(each.built for each in [model, *model.layers]):
        _traced(model, signature, preprocess)


class _CallError(SparkTFError):
    """The model cannot be called on these inputs."""


def _guesses(model: keras.Model, feature_cols: ColumnSpec, data: Prepared) -> Iterator[Signature]:
    """The ways in which a model that states no inputs might take these columns, likeliest first."""
    if isinstance(feature_cols, Mapping):
        groups = assign(feature_cols, list(feature_cols), "dict", "feature_cols", "input")
        arrangements = [("dict", dict(zip(feature_cols, groups, strict=True)))]
    else:
        arrangements = []
        if len(feature_cols) > 1:
            arrangements.append(("list", {name: (name,) for name in feature_cols}))
        own = [own_feed(name, (name,), data) for name in feature_cols]
        mixed = len({feed.dtype == "string" for feed in own}) > 1
        if len(own) == 1 or not (mixed or any(feed.ragged for feed in own)):
            arrangements.insert(0, ("single", {"input": tuple(feature_cols)}))
    for form, named in arrangements:
        feeds = [own_feed(name, columns, data) for name, columns in named.items()]
        feeds = [replace(feed, ragged=False) for feed in feeds]
        opened = [replace(feed, shape=data.open_shape(feed.columns, feed.shape)) for feed in feeds]
        if opened != feeds:
            yield Signature(tuple(opened), form)
        yield Signature(tuple(feeds), form)
        if any(not feed.shape for feed in feeds):
            yield Signature(tuple(replace(feed, shape=feed.shape or (1,)) for feed in feeds), form)
    if built := _as_built(model, feature_cols):
        yield built


def _as_built(model: keras.Model, feature_cols: ColumnSpec) -> Signature | None:
    shape = (model.get_build_config() or {}).get("input_shape") if model.built else None
    is_one_tensor = isinstance(shape, list | tuple) and isinstance(shape[-1], int)
    if not shape or not is_one_tensor or isinstance(feature_cols, Mapping):
        return None
    return Signature((Feed("input", tuple(feature_cols), "float32", tuple(shape[1:])),), "single")


def own_feed(name: str, columns: tuple[str, ...], data: Prepared, own_type: bool = False) -> Feed:
    dtypes = {data.types[column].dtype for column in columns}
    if own_type or dtypes == {"string"}:
        dtype = dtypes.pop()
    else:
        whole = all(each.startswith(("int", "uint")) for each in dtypes)
        dtype = "int64" if whole else keras.config.floatx()
    shape = joined_shape(columns, [data.profiles[column].extents for column in columns])
    return Feed(name, columns, dtype, shape, ragged=None in shape)


def _traced(model: keras.Model, candidate: Signature, preprocess: Preprocess | None) -> Signature:
    """Adds the outputs, and marks the feeds that may be padded or that hold ids."""
    spec = tensors.serving_spec(candidate)
    if preprocess:
        spec, pads = _preprocessed_spec(model, preprocess, spec)
    described, inputs = [], []

    def call(x: Any) -> None:
        result = fixed_batch.predict(model, x)
        if any(each.shape.rank and each.shape[0] for each in tf.nest.flatten(result)):
            raise ValueError(f"it does not give a result for each row: {result}")
        described.append(describe_outputs(model, result))
        inputs.append(x)

    try:
        traced = tf.function(call, autograph=False).get_concrete_function(spec)
    except SparkTFError:
        raise
    except Exception as error:
        given = "what `preprocess` returns" if preprocess else "these columns"
        raise _CallError(
            f"The model cannot be called on {given}, {spec}. {type(error).__name__}: {error}"
        ) from error
    _check_servable(model, traced, spec)
    outputs, form = described[-1]
    signature = replace(candidate, outputs=outputs, output_form=form, widest=_widest(traced.graph))
    if preprocess:
        if pads and not masking.ignores_padding(model, spec):
            raise SparkTFError(
                "`preprocess` returns rows of varying length, but the model does not mask its "
                "input, so padding would change its results. Mask it, or return one fixed length, "
                f"and state that with tf.ensure_shape. {masking.advice(model) or ''}".rstrip()
            )
        return signature
    varies = [None in feed.shape for feed in signature.features]
    masks = any(varies) and masking.ignores_padding(model, spec)
    feeds = []
    for at, feed in enumerate(signature.features):
        is_dict = signature.input_form == "dict"
        given = inputs[-1][feed.name] if is_dict else tf.nest.flatten(inputs[-1])[at]
        holds_ids = feed.dtype == "float32" and graphs.is_cast_to_integers(given)
        feeds.append(replace(feed, ragged=masks and varies[at], holds_ids=holds_ids))
    return replace(signature, features=tuple(feeds))


def _check_servable(model: keras.Model, traced: graphs.Traced, spec: Any) -> None:
    if graphs.calls_python(traced):
        _LOG.warning(
            "The model calls Python through tf.py_function or tf.numpy_function. It trains, but "
            "transform will not work with it, nor will a SavedModel. Use TensorFlow operations."
        )
    if graphs.pads_rows(traced) and masking.feels_longer_texts(model, spec):
        raise SparkTFError(
            "The model pads each text to the longest of its batch and does not mask the padding, "
            "so a row's result would depend on its neighbours. Give TextVectorization an "
            "output_sequence_length, or use Embedding(mask_zero=True) and layers that honour it."
        )


def _widest(graph: tf.Graph) -> int:
    shapes = [output.shape for op in graph.get_operations() for output in op.outputs]
    by_row = [shape[1:] for shape in shapes if shape.rank and shape[0] is None]
    return max((math.prod(n or _TYPICAL_LENGTH for n in shape) for shape in by_row), default=1)


def _preprocessed_spec(model: keras.Model, preprocess: Preprocess, spec: Any) -> tuple[Any, bool]:
    """What the model gets from `preprocess`, and whether that had to be padded."""
    try:
        traced = tensors.traced(preprocess, spec)
        result = traced.structured_outputs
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
    return padded, is_ragged or (varies and graphs.pads_rows(traced))


def _may_vary(specs: Any) -> bool:
    shapes = [tf.TensorShape(each.shape) for each in tf.nest.flatten(specs)]
    return any(shape.rank and None in shape[1:] for shape in shapes)


def _check_mask_survives(model: keras.Model, feed: Feed, data: Prepared) -> None:
    varies = any(low < high for name in feed.columns for low, high in data.profiles[name].extents)
    if varies and None in feed.shape and not feed.ragged and (advice := masking.advice(model)):
        raise SparkTFError(
            f"Column {feed.columns[0]!r} has rows of varying shape, but the model does not mask "
            f"them all the way, so padding would change its results. {advice}"
        )


def _check_ids_survive(model: keras.Model, feed: Feed, data: Prepared) -> None:
    if feed.dtype != "float32" or not any(is_a(each, *_LOOKUPS) for each in all_layers(model)):
        return
    for column in feed.columns:
        largest = max(map(abs, data.profiles[column].samples), default=0)
        if data.types[column].dtype.startswith("int") and largest > LARGEST_EXACT_FLOAT32:
            raise SparkTFError(
                f"Column {column!r} holds {largest}, which the float32 input {feed.name!r} would "
                'round. For ids use Input(dtype="int64"); cast a quantity to double.'
            )
