"""Adapts the layers of a model that lack their state, each to the input that it really gets.

A layer that follows another such layer waits for a later pass. Until then a stand-in state lets a
copy of the model be traced.
"""

import logging
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from pyspark.sql import SparkSession

from sparktf.adapting import job
from sparktf.adapting.choosing import summary_for
from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.adapting import inputs
from sparktf.backends.tensorflow.adapting.tracing import Trace
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.driver.shared_function import SharedFunction
from sparktf.backends.tensorflow.signature import planning
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model import adaptable, preprocessing_internals
from sparktf.model.adaptable import State
from sparktf.model.signature import Signature

_LOG = logging.getLogger("sparktf")
_BY_ITSELF = "Call sparktf.adapt(layer, frame, columns) before the fit."


def with_stand_ins(source: ModelSource, model: keras.Model) -> ModelSource:
    """Returns the source with a stand-in state for each layer that lacks its own.

    `model` is a copy from `source`, and gets the stand-ins too.
    """
    states = dict(enumerate(map(adaptable.stand_in, adaptable.without_state(model))))
    adaptable.give_states(model, states)
    return replace(source, adapted=states or None)


@dataclass(frozen=True)
class Adaptation:
    source: ModelSource  # as `with_stand_ins` gave it
    signature: Signature
    preprocess: Any

    def report_missing_state(self) -> None:
        """Reports the layers that lack their state, for a fit that is not to adapt.

        A layer that the model never calls does no harm.
        """
        model, layers = self._copy({})
        if self.signature.can_be_called:
            trace = Trace(model, self.signature, self.preprocess, layers)
            layers = [layer for layer in layers if trace.calls_of(layer)]
        adaptable.report_missing_state(layers, model)

    def find_states(self, spark: SparkSession, rows: TablePass, use_gpu: bool) -> dict[int, State]:
        if not self.signature.can_be_called:
            raise SparkTFError(f"adapt=True needs a model that can be called. {_BY_ITSELF}")
        states: dict[int, State] = {}
        while len(states) < len(self.source.adapted or {}):
            model, layers = self._copy(states)
            trace = Trace(model, self.signature, self.preprocess, layers)
            waiting = [layer for at, layer in enumerate(layers) if at not in states]
            names = {layer: adaptable.described(layer, model) for layer in waiting}
            for layer in waiting:
                self._check(layer, names[layer], trace, model)
            ready = [layer for layer in waiting if not trace.follows(layer, waiting)]
            if not ready:
                raise SparkTFError(
                    f"The input of {names[waiting[0]]} depends on itself. {_BY_ITSELF}"
                )
            summaries = [
                summary_for(layer, names[layer], trace.calls_of(layer)[0].given) for layer in ready
            ]
            function = SharedFunction.of(spark, trace.observer(ready), self.signature, use_gpu)
            found = job.find_states(spark, rows, function, summaries)
            for layer, state in zip(ready, found, strict=True):
                _check_embeddings(layer, names[layer], state, trace)
                states[layers.index(layer)] = state
            adapted = ", ".join(names[layer] for layer in ready)
            _LOG.info("Adapted %s.", textwrap.shorten(adapted, 500))
        return states

    def _copy(self, states: dict[int, State]) -> tuple[keras.Model, list[keras.Layer]]:
        """Returns a built copy, and those of its layers for which the user's model has no state."""
        model = replace(self.source, adapted=None).load()
        layers = adaptable.without_state(model)
        adaptable.give_states(model, {**(self.source.adapted or {}), **states})
        planning.build_if_needed(model, self.signature, self.preprocess)
        return model, layers

    def _check(self, layer: keras.Layer, name: str, trace: Trace, model: keras.Model) -> None:
        calls, problem = trace.calls_of(layer), None
        if getattr(layer, "invert", False):
            problem = "it inverts, so it must learn from other values than it gets"
        elif not calls:
            problem = "the model does not call it when it predicts"
        elif any(call.last_operation.graph is not trace.graph for call in calls):
            problem = "it is called inside a loop, a condition or a tf.function"
        elif positions := trace.weights_before(layer):
            ours, others = model.weights, self._copy({})[0].weights
            if not all(np.array_equal(ours[at].numpy(), others[at].numpy()) for at in positions):
                raise SparkTFError(
                    f"The input of {name} depends on random weights, which the workers will draw "
                    "anew. Give a built model as `model`, or use BatchNormalization there."
                )
        if problem:
            raise SparkTFError(f"adapt=True cannot adapt {name}: {problem}. {_BY_ITSELF}")


def observer_of_columns(
    spark: SparkSession, layers: Mapping[str, keras.Layer], signature: Signature
) -> tuple[SharedFunction, list[tuple[keras.Layer, Any]]]:
    """Returns a function of the columns that gives what `layers` get, where each gets one feed.

    It also returns the layers that learn, with their inputs.
    """
    gpus.hide_from_driver()
    found = {}

    def observe(columns: dict[str, Any]) -> Any:
        for name, layer in layers.items():
            found[name] = layer, columns[name]
            if isinstance(layer, keras.layers.TextVectorization):
                found[name] = preprocessing_internals.tokenized(layer, columns[name])
        return [[inputs.observed(layer, given)] for layer, given in found.values()]

    return SharedFunction.of(spark, observe, signature), list(found.values())


def _check_embeddings(layer: keras.Layer, name: str, state: State, trace: Trace) -> None:
    if "vocabulary" not in state or layer.output_mode != "int":
        return
    size = len(state["vocabulary"]) + layer.num_oov_indices + (layer.mask_token is not None)
    for embedding in trace.embeddings_after(layer):
        if embedding.input_dim < size:
            raise SparkTFError(
                f"{name} gives {size:,} different indices, but the Embedding {embedding.name!r} "
                f"after it has {embedding.input_dim:,} rows. Set max_tokens={embedding.input_dim}, "
                "or raise input_dim."
            )
