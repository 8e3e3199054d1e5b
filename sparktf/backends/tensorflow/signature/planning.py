"""Works out a model's signature on the driver, by matching columns to inputs and tracing it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.signature import graphs, preprocessor, tensors, tracing
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.columns.arrays import ColumnType
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.model import tasks
from sparktf.model.libraries import overrides
from sparktf.model.signature import ColumnSpec, Signature, flat_columns
from sparktf.model.signature.candidates import (
    as_built,
    check_ids_survive,
    check_mask_survives,
    declared_signature,
    guesses,
    own_feed,
    with_or_without_labels,
)
from sparktf.model.signature.targets import check_feed
from sparktf.staging.tables import Prepared


def plan_training(
    source: ModelSource,
    model: keras.Model,
    feature_cols: ColumnSpec,
    preprocess: Preprocess | None,
    data: Prepared,
    earlier: Signature | None = None,
) -> Signature:
    """Returns the signature with which a model is to be trained on these columns.

    `model` is a copy made from `source`, and may get built. `earlier` is the signature that it had
    before, if any.
    """
    declared = None if preprocess else declared_signature(model, feature_cols)
    if earlier and earlier.features:
        candidates = [replace(earlier.bound_to(feature_cols), unservable=None)]
    elif preprocess:
        feeds = [
            own_feed(name, (name,), data, own_type=True) for name in flat_columns(feature_cols)
        ]
        candidates = _with_or_without_labels(model, Signature(tuple(feeds), "columns"), preprocess)
    elif tasks.has_preprocessor(model):
        feed_for = partial(own_feed, data=data, own_type=True)
        candidates = [preprocessor.raw_signature(feature_cols, feed_for)]
    else:
        candidates = [declared] if declared else list(guesses(model, feature_cols, data))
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
        check_mask_survives(model, feed, data)
        check_feed(feed, data)
        check_ids_survive(model, feed, data)
    return signature.with_types(data.types)


def plan_trained(
    model: keras.Model,
    feature_cols: ColumnSpec,
    preprocess: Preprocess | None = None,
    columns: Signature | None = None,
) -> Signature:
    """Returns the signature of a model that was trained elsewhere.

    `columns` has what `preprocess` takes, or else the model's preprocessor.
    """
    candidate = columns or declared_signature(model, feature_cols) or as_built(model, feature_cols)
    if candidate is None:
        raise SparkTFError(
            "This model does not state its inputs. Wrap it as keras.Model(inputs, model(inputs)), "
            "where `inputs` are keras.Input objects."
        )
    failures = []
    for each in (
        _with_or_without_labels(model, candidate, preprocess) if preprocess else [candidate]
    ):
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

    if not tasks.has_preprocessor(model):
        return False
    signature = preprocessor.raw_signature(feature_cols, feed_for)
    in_graph = preprocess and tensors.in_graph(preprocess)
    if preprocess:
        feeds = [feed_for(name, (name,)) for name in flat_columns(feature_cols)]
        signature = Signature(tuple(feeds), "columns")
    with suppress(Exception):  # a later trace knows the shapes, and says what is wrong
        traced = tf.function(labels).get_concrete_function(tensors.serving_spec(signature))
        return traced.structured_outputs is not None
    return False


def _with_or_without_labels(
    model: keras.Model, columns: Signature, preprocess: Preprocess
) -> list[Signature]:
    try:
        result = tensors.traced(preprocess, tensors.serving_spec(columns)).structured_outputs
    except Exception:  # `tracing.completed` says why
        return [columns]
    return with_or_without_labels(model, columns, result)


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
