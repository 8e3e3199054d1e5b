"""Describes a traced model's outputs, and the loss that each is trained under."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.signature import graphs
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.keras_versions import declared_output
from sparktf.model.libraries import is_a, library_of
from sparktf.model.signature import Output

# By Keras's name in lower case without underscores, which is the same for class and function.
_LOSS_KINDS = {
    "binarycrossentropy": "binary",
    "binaryfocalcrossentropy": "binary",
    "categoricalcrossentropy": "categorical",
    "categoricalfocalcrossentropy": "categorical",
    "sparsecategoricalcrossentropy": "sparse",
    **dict.fromkeys(
        "meansquarederror meanabsoluteerror meanabsolutepercentageerror huber logcosh poisson "  # noqa: SIM905
        "meansquaredlogarithmicerror hinge squaredhinge kldivergence cosinesimilarity".split(),
        "elementwise",
    ),
}


def describe_outputs(model: keras.Model, result: Any) -> tuple[tuple[Output, ...], str]:
    """`result` is what the model returned in a graph. Also gives the outputs' form."""
    if isinstance(result, Mapping):
        declared = declared_output(model)
        names = list(declared if isinstance(declared, Mapping) else result)
        form, tensors = "dict", [result[name] for name in names]
    else:
        form = "list" if isinstance(result, list | tuple) else "single"
        tensors = list(result) if form == "list" else [result]
        names = list(getattr(model, "output_names", None) or [])
        if len(set(names)) != len(tensors):
            names = [f"output_{index}" for index in range(len(tensors))]
    if not all(isinstance(tensor, tf.Tensor) and tensor.shape.rank for tensor in tensors):
        raise SparkTFError(
            "A model must return a tensor, or a flat list or dict of tensors, each with an entry "
            f"for every row. This one returns {result}."
        )
    find = library_of(model).losses.get
    losses = [find(each) if isinstance(each, str) else each for each in _losses(model, names, form)]
    return tuple(map(_output, names, tensors, losses)), form


def _losses(model: keras.Model, names: list[str], form: str) -> list[Any]:
    loss = getattr(model, "loss", None)
    if isinstance(loss, Mapping):
        return [loss.get(name) for name in names]
    if not isinstance(loss, list | tuple) or len(loss) != len(names):
        return [loss] * len(names)
    # Keras pairs a list of losses with a dict's sorted keys.
    return [loss[sorted(names).index(name)] for name in names] if form == "dict" else list(loss)


def _output(name: str, tensor: tf.Tensor, loss: Any) -> Output:
    named = loss if hasattr(loss, "__name__") else type(loss)
    kind = "none" if loss is None else "other"
    if is_keras_own(named):
        kind = _LOSS_KINDS.get(named.__name__.lower().replace("_", ""), kind)
    settings = loss.get_config() if is_a(loss, "Loss") else {}
    takes_probabilities = kind in ("binary", "categorical", "sparse")
    squashed = graphs.is_squashed(tensor, or_blended=not takes_probabilities)
    logits = settings.get("from_logits", not takes_probabilities) and not squashed
    shape = tuple(tensor.shape[1:])
    return Output(name, shape, tensor.dtype.name, kind, logits, settings.get("ignore_class"))
