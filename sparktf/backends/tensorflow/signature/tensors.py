"""Feeds as TensorFlow tensors, arranged the way a model takes them. Does not need Keras."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from sparktf._options import has_parameter
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import Feed
from sparktf.model.signature import Signature
from sparktf.model.signature.structures import arrange
from sparktf.model.signature.targets import Targets

Preprocess = Callable[[dict[str, Any]], Any]


def part_specs(feed: Feed) -> list[tf.TensorSpec]:
    """Returns the specs of the arrays that `Feed.convert` gives."""
    rank = feed.ragged_rank
    splits = [tf.TensorSpec([None], tf.int64)] * rank
    return [tf.TensorSpec([None, *feed.shape[rank:]], feed.dtype), *splits]


def from_parts(feed: Feed, parts: Sequence[Any]) -> tf.Tensor | tf.RaggedTensor:
    values = tf.convert_to_tensor(parts[0], feed.dtype)
    return tf.RaggedTensor.from_nested_row_splits(values, parts[1:], validate=False)


def serving_input(signature: Signature, tensors: Sequence[Any]) -> Any:
    """The argument of `preprocess` if there is one, and of the model otherwise."""
    names = [feed.name for feed in signature.features]
    if signature.input_form == "columns":
        return dict(zip(names, tensors, strict=True))
    pairs = zip(signature.features, tensors, strict=True)
    return arrange(signature.input_form, names, [_pad(feed, tensor) for feed, tensor in pairs])


def converted(signature: Signature, columns: Columns) -> Any:
    """The `serving_input` for a batch of columns."""
    given = [from_parts(feed, feed.convert(columns)) for feed in signature.features]
    return serving_input(signature, given)


def serving_spec(signature: Signature) -> Any:
    keeps_ragged = signature.input_form == "columns"
    names = [feed.name for feed in signature.features]
    # The names become those of the SavedModel's inputs, which allow few characters.
    plain = [re.sub(r"^[^a-z]|[^a-z0-9_]", "x", name.lower()) for name in names]
    if len(set(plain)) < len(plain):
        plain = [f"{name}_{index}" for index, name in enumerate(plain)]
    specs = [
        tf.RaggedTensorSpec([None, *feed.shape], feed.dtype, feed.ragged_rank)
        if feed.ragged and keeps_ragged
        else tf.TensorSpec([None, *feed.shape], feed.dtype, name)
        for feed, name in zip(signature.features, plain, strict=True)
    ]
    return arrange(signature.input_form, names, specs)


def model_input(signature: Signature, argument: Any, preprocess: Preprocess | None) -> Any:
    """What the model's `predict` would be given for a `serving_input`."""
    result = preprocessed(argument, preprocess)
    return result[0] if signature.label_maker == "preprocess" else result


def preprocessed(argument: Any, preprocess: Preprocess | None) -> Any:
    """All that `preprocess` returns, with ragged tensors padded."""
    if preprocess is None:
        return argument
    result = preprocess(dict(argument))
    return tf.nest.map_structure(lambda each: each.to_tensor() if is_ragged(each) else each, result)


def in_graph(preprocess: Preprocess, training: bool = False) -> Preprocess:
    """Returns `preprocess` as a tf.function with AutoGraph, as `Dataset.map` would run it."""
    mode = {"training": training} if takes_training(preprocess) else {}
    return tf.function(lambda columns: preprocess(dict(columns), **mode))


def takes_training(preprocess: Preprocess) -> bool:
    return has_parameter(getattr(preprocess, "call", preprocess), "training")  # a layer has `call`


def traced(preprocess: Preprocess, spec: Any, training: bool = False) -> Any:
    function: Any = in_graph(preprocess, training)
    return function.get_concrete_function(spec)


def training_batch(
    signature: Signature, targets: Targets, preprocess: Preprocess | None, tensors: Sequence[Any]
) -> Any:
    """A batch as the model's `fit` would be given it.

    `tensors` are the features' and then those of `targets.feeds`.
    """
    count = len(signature.features)
    x = preprocessed(serving_input(signature, tensors[:count]), preprocess)
    rest = (_pad(feed, tensor) for feed, tensor in zip(targets.feeds, tensors[count:], strict=True))
    labels = [None if feed is None else next(rest) for feed in targets.labels]
    y = arrange(targets.form, targets.names, labels) if labels else None
    weight = (
        _class_weights(targets, labels)
        if targets.class_weight
        else _row_weights(targets, list(rest))
    )
    if signature.label_maker == "preprocess":
        x, y, *made_weight = x
        weight = made_weight[0] if made_weight else weight
    if weight is not None:
        return x, y, weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, list | tuple) else x


def label_masks(signature: Signature, targets: Targets, tensors: Sequence[Any]) -> Any:
    """Returns a mask for each label, arranged as the labels are.

    A mask is True at the real positions. A label without padding has None.
    """
    given = dict(zip(targets.feeds, tensors[len(signature.features) :], strict=True))

    def mask(label: tf.RaggedTensor) -> tf.Tensor:
        real = tf.ones(tf.shape(label.flat_values)[:1], tf.bool)
        return label.with_flat_values(real).to_tensor()

    masks = [mask(given[feed]) if feed in targets.padded else None for feed in targets.labels]
    return arrange(targets.form, targets.names, masks)


def flat_outputs(signature: Signature, result: Any) -> list[Any]:
    if signature.output_form == "dict":
        return [result[output.name] for output in signature.outputs]
    return tf.nest.flatten(result)


def is_ragged(tensor: object) -> bool:
    return isinstance(tensor, tf.RaggedTensor)


def _pad(feed: Feed, tensor: Any) -> tf.Tensor:
    return tensor.to_tensor(shape=[None, *feed.shape]) if is_ragged(tensor) else tensor


def _row_weights(targets: Targets, weights: list[tf.Tensor]) -> Any:
    if not targets.weighted:
        return weights[0] if weights else None
    named = dict(zip(targets.weighted, weights, strict=True))
    ones = tf.ones(tf.shape(weights[0])[:1])
    return arrange(targets.form, targets.names, [named.get(name, ones) for name in targets.names])


def _class_weights(targets: Targets, labels: list[Any]) -> tf.Tensor:
    """Returns the weight of each label's class.

    As in Keras, a one-hot label's class is its largest entry, and unlisted classes weigh 1.
    """
    (label,) = (each for each in labels if each is not None)
    one_hot = label.shape.rank == 2 and label.shape[1] != 1
    classes = (
        tf.argmax(label, 1) if one_hot else tf.cast(tf.round(tf.reshape(label, [-1])), tf.int64)
    )
    keys, weights = zip(*sorted((targets.class_weight or {}).items()), strict=True)
    nearest = tf.minimum(tf.searchsorted(tf.constant(keys, tf.int64), classes), len(keys) - 1)
    listed = tf.gather(tf.constant(keys, tf.int64), nearest) == classes
    return tf.where(listed, tf.gather(tf.constant(weights, tf.float32), nearest), 1.0)
