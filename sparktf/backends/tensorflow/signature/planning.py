"""Works out a model's signature on the driver, by matching columns to inputs and tracing it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.signature import graphs, masking, preprocessor, tensors, tracing
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.columns.arrays import ColumnType
from sparktf.columns.feeds import LARGEST_EXACT_FLOAT32, Feed, joined_shape
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import all_layers
from sparktf.model.keras_versions import declared_input, dtype_of
from sparktf.model.libraries import is_a, overrides
from sparktf.model.signature import ColumnSpec, Signature, assign, flat_columns
from sparktf.model.signature.targets import check_feed
from sparktf.staging.tables import Prepared

_LOOKUPS = ("layers.IntegerLookup", "layers.Hashing", "layers.Embedding")


def declared_signature(model: keras.Model, feature_cols: ColumnSpec) -> Signature | None:
    """The inputs of a model that states them, unlike a subclassed one or its preprocessor."""
    declared = declared_input(model)
    if declared is None or preprocessor.is_applied(model):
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
        candidates = list(_with_or_without_labels(Signature(tuple(feeds), "columns"), preprocess))
    elif preprocessor.is_applied(model):
        feed_for = partial(own_feed, data=data, own_type=True)
        candidates = [preprocessor.raw_signature(feature_cols, feed_for)]
    else:
        candidates = [declared] if declared else list(_guesses(model, feature_cols, data))
    failures = []
    for candidate in candidates:
        try:
            with gpus.without_cudnn(model):
                signature = tracing.completed(model, candidate, preprocess)
            break
        except tracing.CallError as error:
            failures.append(error)
            model = source.load()  # a failed call can leave it half built
    else:
        if not overrides(model, "train_step") and not model.run_eagerly:
            raise failures[0]
        uncalled = replace(candidates[0], unservable=str(failures[0]), as_called=None)
        with gpus.without_cudnn(model):
            signature = tracing.as_predicted(model, uncalled, preprocess)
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
    """For a model that was trained elsewhere.

    `columns` has what `preprocess` takes, or else the model's preprocessor.
    """
    candidate = columns or declared_signature(model, feature_cols) or _as_built(model, feature_cols)
    if candidate is None:
        raise SparkTFError(
            "This model does not state its inputs. Wrap it as keras.Model(inputs, model(inputs)), "
            "where `inputs` are keras.Input objects."
        )
    failures = []
    for each in _with_or_without_labels(candidate, preprocess) if preprocess else [candidate]:
        try:
            with gpus.without_cudnn(model):
                return tracing.completed(model, each, preprocess)
        except tracing.CallError as error:
            failures.append(error)
    raise failures[0]


def makes_own_labels(
    model: keras.Model,
    feature_cols: ColumnSpec,
    preprocess: Preprocess | None,
    types: Mapping[str, ColumnType],
) -> bool:
    """Whether the model's preprocessor makes the labels, as far as the columns' types tell."""

    def feed_for(name: str, columns: tuple[str, ...]) -> Feed:
        return Feed(name, columns, types[columns[0]].dtype, (None,) * types[columns[0]].depth)

    def labels(argument: Any) -> Any:
        return preprocessor.inputs_and_labels(model, tensors.preprocessed(argument, in_graph))[1]

    if not preprocessor.is_applied(model):
        return False
    signature = preprocessor.raw_signature(feature_cols, feed_for)
    if in_graph := preprocess and tensors.in_graph(preprocess):
        feeds = [feed_for(name, (name,)) for name in flat_columns(feature_cols)]
        signature = Signature(tuple(feeds), "columns")
    with suppress(Exception):  # a later trace knows the shapes, and says what is wrong
        traced = tf.function(labels).get_concrete_function(tensors.serving_spec(signature))
        return traced.structured_outputs is not None
    return False


def _with_or_without_labels(columns: Signature, preprocess: Preprocess) -> Iterator[Signature]:
    yield columns
    if tracing.may_return_labels(columns, preprocess):
        yield replace(columns, label_maker="preprocess")


def check_scoring_is_not_random(preprocess: Preprocess, signature: Signature) -> None:
    if graphs.draws_randomly(tensors.traced(preprocess, tensors.serving_spec(signature))):
        raise SparkTFError(
            "`preprocess` draws random numbers when it scores, so it would distort validation and "
            "predictions. Give it a parameter `training`, and augment only where that is true. To "
            "sample predictions on purpose, draw inside the model."
        )


def build_if_needed(
    model: keras.Model, signature: Signature, preprocess: Preprocess | None
) -> None:
    """Makes the weights of a model that has not been called yet."""
    if signature.can_be_called and not all(each.built for each in [model, *model.layers]):
        tracing.completed(model, signature, preprocess)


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
        whole = all(data.types[column].is_integer for column in columns)
        dtype = "int64" if whole else keras.config.floatx()
    shape = joined_shape(columns, [data.profiles[column].extents for column in columns])
    return Feed(name, columns, dtype, shape, ragged=None in shape)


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
