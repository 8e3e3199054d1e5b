"""Traces a model to see what its layers get, and which of them feed which."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.adapting import inputs
from sparktf.backends.tensorflow.patches.replacing import replacing
from sparktf.backends.tensorflow.signature import graphs, preprocessor, tensors
from sparktf.model.keras_internals import all_layers
from sparktf.model.signature import Signature


@dataclass(frozen=True)
class Call:
    layer: keras.Layer
    given: Any
    result: Any

    @property
    def last_operation(self) -> tf.Operation:
        return _values(self.result).op

    def upstream(self, only_rearranged: bool = False) -> set[tf.Operation]:
        return graphs.upstream(_values(self.given), only_rearranged)


class _AllCallsSeen(BaseException):
    """Stops the model's call once the watched layers have all been called.

    It is not an Exception, which Keras would turn into one of its own.
    """


class Trace:
    def __init__(
        self, model: keras.Model, signature: Signature, preprocess: Any, layers: list[keras.Layer]
    ) -> None:
        """Traces the model, and records the calls of some layers.

        `layers` are the ones to watch, besides the embeddings. `model` is a built copy.
        """
        self._model, self._preprocess = model, preprocess and tensors.in_graph(preprocess)
        self._signature = signature
        self.calls: list[Call] = []
        embeddings = [x for x in all_layers(model) if isinstance(x, keras.layers.Embedding)]
        with _watching([*layers, *embeddings], self.calls.append):
            traced = tf.function(self._call, autograph=False)
            self.graph = traced.get_concrete_function(tensors.serving_spec(signature)).graph

    def calls_of(self, layer: keras.Layer) -> list[Call]:
        return [call for call in self.calls if call.layer is layer]

    def follows(self, layer: keras.Layer, others: Sequence[keras.Layer]) -> bool:
        """Returns whether the layer's input depends on what one of `others` returns."""
        results = {call.last_operation for each in others for call in self.calls_of(each)}
        return any(results & call.upstream() for call in self.calls_of(layer))

    def weights_before(self, layer: keras.Layer) -> list[int]:
        """Returns the positions of the model's weights on which the layer's input depends."""
        before = {op for call in self.calls_of(layer) for op in call.upstream()}
        used = {id(handle) for handle, inner in self.graph.captures if inner.op in before}
        return [at for at, each in enumerate(self._model.weights) if id(each.value.handle) in used]

    def embeddings_after(self, layer: keras.Layer) -> list[keras.Layer]:
        results = {call.last_operation for call in self.calls_of(layer)}
        return [
            call.layer
            for call in self.calls
            if isinstance(call.layer, keras.layers.Embedding)
            and results & call.upstream(only_rearranged=True)
        ]

    def observer(self, layers: list[keras.Layer]) -> Callable[[Any], Any]:
        """Returns a function of the columns that gives what `layers` get, for `job.find_states`.

        That function stops the model at the last of `layers`.
        """
        expected = sum(len(self.calls_of(layer)) for layer in layers)

        def observe(columns: Any) -> Any:
            calls: list[Call] = []

            def note(call: Call) -> None:
                calls.append(call)
                if len(calls) == expected:
                    raise _AllCallsSeen

            with _watching(layers, note), suppress(_AllCallsSeen):
                self._call(columns)
            return [
                [inputs.observed(layer, call.given) for call in calls if call.layer is layer]
                for layer in layers
            ]

        return observe

    def _call(self, columns: Any) -> None:
        with gpus.without_cudnn(self._model):
            given = tensors.model_input(self._signature, columns, self._preprocess)
            self._model(preprocessor.inputs_for(self._model, given), training=False)


@contextmanager
def _watching(layers: list[keras.Layer], note: Callable[[Call], None]) -> Iterator[None]:
    def call(layer: keras.Layer, plain: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        result = plain(inputs, *more, **named)
        note(Call(layer, inputs, result))
        return result

    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(replacing(layer, "call", partial(call, layer, layer.call)))
        yield


def _values(tensor: Any) -> tf.Tensor:
    return getattr(tensor, "flat_values", getattr(tensor, "values", tensor))
