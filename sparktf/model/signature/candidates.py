"""The ways in which columns might feed a model. A backend finds out which of them works."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras

from sparktf.columns.feeds import LARGEST_EXACT_FLOAT32, Feed, joined_shape
from sparktf.errors import SparkTFError
from sparktf.model import masks, tasks
from sparktf.model.keras_internals import all_layers
from sparktf.model.keras_versions import declared_input, dtype_of, stated_inputs
from sparktf.model.libraries import is_a
from sparktf.model.signature import ColumnSpec, Signature, assign
from sparktf.staging.tables import Prepared

_LOOKUPS = ("layers.IntegerLookup", "layers.Hashing", "layers.Embedding")


def declared_signature(model: keras.Model, feature_cols: ColumnSpec) -> Signature | None:
    """Returns a signature with the inputs that a model states.

    Returns None for a subclassed model, and for one with a preprocessor, which state none.
    """
    declared = declared_input(model)
    if declared is None or tasks.has_preprocessor(model):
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


def with_or_without_labels(model: keras.Model, columns: Signature, result: Any) -> list[Signature]:
    """Returns the ways to read a `result` of `preprocess`.

    A tuple may be (x, y), or several inputs.
    """
    inputs, labels = (replace(columns, label_maker=each) for each in (None, "preprocess"))
    if not (isinstance(result, tuple) and len(result) in (2, 3)):
        return [inputs]
    # A Sequential can be called on a tuple, and then passes over all but its first entry.
    taken = len(stated_inputs(model)) or is_a(model, "Sequential")
    return [labels] if taken == len(keras.tree.flatten(result[0])) else [inputs, labels]


def guesses(model: keras.Model, feature_cols: ColumnSpec, data: Prepared) -> Iterator[Signature]:
    """Yields the ways in which a model that states no inputs might take these columns.

    The likeliest comes first.
    """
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
    if built := as_built(model, feature_cols):
        yield built


def as_built(model: keras.Model, feature_cols: ColumnSpec) -> Signature | None:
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


def check_ids_survive(model: keras.Model, feed: Feed, data: Prepared) -> None:
    if feed.dtype != "float32" or not any(is_a(each, *_LOOKUPS) for each in all_layers(model)):
        return
    for column in feed.columns:
        largest = max(map(abs, data.profiles[column].samples), default=0)
        if data.types[column].dtype.startswith("int") and largest > LARGEST_EXACT_FLOAT32:
            raise SparkTFError(
                f"Column {column!r} holds {largest}, which the float32 input {feed.name!r} would "
                'round. For ids use Input(dtype="int64"); cast a quantity to double.'
            )


def check_mask_survives(model: keras.Model, feed: Feed, data: Prepared) -> None:
    varies = any(low < high for name in feed.columns for low, high in data.profiles[name].extents)
    if varies and None in feed.shape and not feed.ragged and (advice := masks.advice(model)):
        raise SparkTFError(
            f"Column {feed.columns[0]!r} has rows of varying shape, but the model does not mask "
            f"them all the way, so padding would change its results. {advice}"
        )
