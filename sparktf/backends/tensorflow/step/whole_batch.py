"""Gives a part of a step the rows of all workers, and keeps this worker's rows of its results."""

from collections.abc import Hashable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches import parts
from sparktf.backends.tensorflow.patches.parts import PartCall
from sparktf.backends.tensorflow.patches.replacing import Patch
from sparktf.backends.tensorflow.patches.tracing import with_new_traces
from sparktf.backends.tensorflow.step import padding
from sparktf.backends.tensorflow.step.share import Share
from sparktf.copying.memento import objects_within
from sparktf.model.libraries import classes, is_a


class Handling(Enum):
    AS_IT_IS = auto()
    ROWS = auto()  # an argument is gathered, and a result is sliced
    SHAPE = auto()  # an argument has rows, but the part does not read their values


@dataclass(frozen=True)
class Gathering:
    """The handling of each of a part's arguments and results, as `tf.nest.flatten` lists them."""

    arguments: list[Handling]
    results: list[Handling]


class PartKeys:
    """Names a part or a variable alike in every trace, also one that each trace makes anew."""

    def __init__(self, holders: object) -> None:
        kinds = *classes("Layer", "Loss", "Metric"), tf.Variable
        self._lasting = {id(x): x for x in objects_within(holders) if isinstance(x, kinds)}

    def of_variable(self, variable: tf.Variable) -> Hashable:
        return id(variable) if id(variable) in self._lasting else tuple(variable.shape)

    def of(self, call: PartCall) -> Hashable:
        part = call.part
        return call.method, id(part) if id(part) in self._lasting else parts.kind_of(part)


class WholeBatch:
    def __init__(
        self, share: Share, keys: PartKeys, gatherings: Mapping[Hashable, Gathering]
    ) -> None:
        self._share, self._keys, self._gatherings = share, keys, gatherings

    def in_force(self, model: keras.Model) -> Patch:
        is_needed = self._gatherings and not self._share.is_whole
        return parts.part_calls(model, self.call) if is_needed else nullcontext()

    def call(self, call: PartCall) -> Any:
        share, gathering = self._share, self._gatherings.get(self._keys.of(call))
        is_building = any(is_a(each, "KerasTensor") for each in tf.nest.flatten(call.given))
        if gathering is None or share.is_whole or is_building or _is_in_scratch_graph():
            return call.on(call.given)
        arguments = _each(self._gathered, call.given, gathering.arguments)
        with share.whole(), with_new_traces():
            results = call.on(arguments)
        return _each(self._own_rows, results, gathering.results) if gathering.results else results

    def _gathered(self, value: Any, handling: Handling) -> Any:
        if handling is Handling.SHAPE:
            return padding.map_rows(self._share.like_the_batch, value)
        return _map(self._share.gather, value) if handling is Handling.ROWS else value

    def _own_rows(self, value: Any, handling: Handling) -> Any:
        return _map(self._share.own_rows, value) if handling is Handling.ROWS else value


def _is_in_scratch_graph() -> bool:
    """Returns whether the graph that is being traced is a scratch graph of Keras's.

    Keras builds a layer by calling it in a scratch graph, which never runs.
    """
    return "scratch_graph" in getattr(tf.compat.v1.get_default_graph(), "name", "")


def _map(function: Any, value: Any) -> Any:
    is_ragged = isinstance(value, tf.RaggedTensor)
    return function(value) if is_ragged else padding.map_rows(function, value)


def _each(function: Any, values: Any, handlings: list[Handling]) -> Any:
    pairs = zip(tf.nest.flatten(values), handlings, strict=True)
    return tf.nest.pack_sequence_as(values, [function(*each) for each in pairs])
