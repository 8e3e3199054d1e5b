"""Describes a model's outputs, and the loss that each is trained under."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras

from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.keras_versions import declared_output
from sparktf.model.libraries import is_a, library_of
from sparktf.model.signature import Output

# Whether a tensor comes from a sigmoid or a softmax; if the flag is set, also from a blend of such.
IsSquashed = Callable[[Any, bool], bool]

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


def describe_outputs(
    model: keras.Model, result: Any, is_squashed: IsSquashed
) -> tuple[tuple[Output, ...], str]:
    """Describes each output in `result`, which the model has returned, and gives their form."""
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
    if not all(_is_dense(tensor) for tensor in tensors):
        raise SparkTFError(
            "A model must return a tensor, or a flat list or dict of tensors, each with an entry "
            f"for every row. This one returns {result}."
        )
    find = library_of(model).losses.get
    losses = [find(each) if isinstance(each, str) else each for each in _losses(model, names, form)]
    return tuple(map(partial(_output, is_squashed), names, tensors, losses)), form


def _losses(model: keras.Model, names: list[str], form: str) -> list[Any]:
    loss = getattr(model, "loss", None)
    if isinstance(loss, Mapping):
        return [loss.get(name) for name in names]
    if not isinstance(loss, list | tuple) or len(loss) != len(names):
        return [loss] * len(names)
    # Keras pairs a list of losses with a dict's sorted keys.
    return [loss[sorted(names).index(name)] for name in names] if form == "dict" else list(loss)


def _is_dense(tensor: Any) -> bool:
    """Whether it is an ordinary tensor with at least one axis."""
    if not keras.ops.is_tensor(tensor) or type(tensor).__name__ in ("RaggedTensor", "SparseTensor"):
        return False
    return bool(tensor.shape) and len(tensor.shape) > 0


def _output(is_squashed: IsSquashed, name: str, tensor: Any, loss: Any) -> Output:
    named = loss if hasattr(loss, "__name__") else type(loss)
    kind = "none" if loss is None else "other"
    if is_keras_own(named):
        kind = _LOSS_KINDS.get(named.__name__.lower().replace("_", ""), kind)
    settings = loss.get_config() if is_a(loss, "Loss") else {}
    takes_probabilities = kind in ("binary", "categorical", "sparse")
    squashed = is_squashed(tensor, not takes_probabilities)
    logits = settings.get("from_logits", not takes_probabilities) and not squashed
    shape = tuple(tensor.shape[1:])
    dtype = keras.backend.standardize_dtype(tensor.dtype)
    return Output(name, shape, dtype, kind, logits, settings.get("ignore_class"))
