"""Takes the inputs that some layers get, for `adapting/job.py` to summarise."""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np

from sparktf.backends.torch import arrays, generators
from sparktf.backends.torch.arrays import Preprocess, Values
from sparktf.backends.torch.network import as_tensors, predicted, to_numpy
from sparktf.backends.torch.signature.trace import Trace
from sparktf.model.signature import Signature


class Calls:
    """The calls of these layers as the model predicts for some arrays."""

    def __init__(self, model: keras.Model, layers: list[keras.Layer], given: Any) -> None:
        self.inputs: dict[int, list[Any]] = defaultdict(list)  # by the layer's id
        self._outputs: list[Any] = []

        def note(layer: keras.Layer, arguments: Any, result: Any) -> None:
            self.inputs[id(layer)].append(arguments[0])
            self._outputs.append(result)

        with ExitStack() as stack, keras.device("cpu"), generators.untouched():
            tensors = as_tensors(given)
            if not all(each.built for each in [model, *layers]):
                predicted(model, tensors)  # building makes calls of its own
            for layer in layers:
                stack.enter_context(layer.register_forward_hook(note))
            with Trace(tensors) as self._trace:
                predicted(model, tensors)

    def is_later(self, layer: keras.Layer) -> bool:
        """Tells whether this layer's input is computed from the output of an observed layer."""
        return any(self._trace.follows(each, self._outputs) for each in self.inputs[id(layer)])


def observed_calls(
    model: keras.Model,
    layers: list[keras.Layer],
    signature: Signature,
    preprocess: Preprocess | None,
    values: Values,
) -> list[Any]:
    calls = Calls(model, layers, arrays.model_input(signature, values, preprocess))
    return [[[to_numpy(each)] for each in calls.inputs[id(layer)]] for layer in layers]


def observed_columns(values: Values) -> list[Any]:
    return [[[_without_rows(each)]] for each in values]


def _without_rows(values: np.ndarray) -> np.ndarray:
    """Joins rows of varying length."""
    return _without_rows(np.concatenate(list(values))) if values.dtype == object else values
