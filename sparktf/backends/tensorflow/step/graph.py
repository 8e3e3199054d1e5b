"""Runs a step function over a group of batches, in one call of one graph."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from sparktf.backends.base import Logs, Tables
from sparktf.backends.tensorflow.signature.tensors import from_parts, part_specs
from sparktf.backends.tensorflow.step.compilation import Step
from sparktf.backends.tensorflow.step.share import Share
from sparktf.batches.loading import Tensors
from sparktf.columns.feeds import Feed
from sparktf.training.metrics import flat_logs


class StepGraph:
    def __init__(
        self,
        step: Step,
        share: Share,
        feeds: Sequence[Feed],
        arrange: Callable[[list[Any]], Any],
        eager: bool,
        tables: Tables,
    ) -> None:
        """Traces at once, so all variables exist afterwards unless `eager` is set.

        `arrange` turns one tensor for each feed into what `step` takes.
        """
        self._step, self._share, self._feeds, self._arrange = step, share, feeds, arrange
        self._run, self.tables = self._eagerly, tables
        self.variables: Sequence[tf.Variable] = ()  # all that the graph uses
        self.seeds: Sequence[Any] = ()  # of the random layers in `preprocess`
        self.replicated_state: Sequence[Any] = ()
        self.graph: Any = None  # of one step
        if not eager:
            parts = [part_specs(feed) for feed in feeds]
            number, numbers = tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64)
            self._traced = _trace(self._one, parts, number, number, number)
            self._run = _trace(self._in_graph, parts, numbers, numbers)
            self.variables, self.graph = self._traced.variables, self._traced.graph

    def run(self, tensors: Tensors, sizes: np.ndarray, totals: np.ndarray) -> Logs:
        """See `backends.base.Steps`."""
        arguments = tf.nest.map_structure(tf.convert_to_tensor, (tensors, sizes, totals))
        return {name: np.asarray(value) for name, value in self._run(*arguments).items()}

    def at_edge_of_pass(self) -> None:
        """Does nothing, since on TensorFlow Keras reads its batches without a draw."""

    def exchange_seconds(self) -> float:
        return self._share.collectives.tensors.seconds

    def _one(self, parts: Any, start: tf.Tensor, size: tf.Tensor, total: tf.Tensor) -> Any:
        tensors = [from_parts(feed, each) for feed, each in zip(self._feeds, parts, strict=True)]
        held = tf.where(size > 0, size, _row_count(parts[0]))
        self._share.set_rows(size, held, total)
        tensors = [each[start : start + held] for each in tensors]
        logs = flat_logs(self._step(self._arrange(tensors)))
        return {name: tf.convert_to_tensor(value) for name, value in logs.items()}

    def _eagerly(self, parts: Any, sizes: tf.Tensor, totals: tf.Tensor) -> Any:
        for start, size, total in zip(tf.cumsum(sizes, exclusive=True), sizes, totals, strict=True):
            logs = self._one(parts, start, size, total)
        return logs

    def _in_graph(self, parts: Any, sizes: tf.Tensor, totals: tf.Tensor) -> Any:
        def body(index: tf.Tensor, start: tf.Tensor, _: Any) -> Any:
            size = tf.gather(sizes, index)
            logs = self._traced(parts, start, size, tf.gather(totals, index))
            return index + 1, start + size, logs

        given = self._traced.structured_outputs
        count, scalar = tf.size(sizes), tf.TensorShape([])
        no_logs = {name: tf.zeros([], given[name].dtype) for name in given}
        *_, last_logs = tf.while_loop(
            lambda index, *_: index < count,
            body,
            (0, tf.constant(0, tf.int64), no_logs),
            shape_invariants=(scalar, scalar, dict.fromkeys(given, tf.TensorShape(None))),
            parallel_iterations=1,
        )
        return last_logs


def _row_count(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    values, *splits = parts
    return tf.size(splits[0], tf.int64) - 1 if splits else tf.shape(values, tf.int64)[0]


def _trace(function: Callable[..., Any], *specs: Any) -> Any:
    # Without AutoGraph, as Keras traces its steps.
    return tf.function(function, autograph=False).get_concrete_function(*specs)
