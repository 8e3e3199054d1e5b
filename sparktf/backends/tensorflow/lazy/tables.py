"""Chooses which of a model's tables are lazy, and keeps their lag out of sight."""

import gc
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.lazy import applying, optimizers, readers
from sparktf.backends.tensorflow.lazy.table import MOST_STEPS_BEHIND, SCOPE, LazyTable
from sparktf.backends.tensorflow.object_internals import key_of
from sparktf.backends.tensorflow.patches import tables as patches
from sparktf.backends.tensorflow.step.compilation import Step
from sparktf.backends.tensorflow.step.graph import StepGraph
from sparktf.errors import SparkTFError
from sparktf.model import keras_internals, state_access
from sparktf.model.libraries import is_a
from sparktf.model.reachable import reachable
from sparktf.model.state_access import backend_variable, path_of, weights_of

# A smaller table is updated whole in the time that catching up takes.
SMALLEST_VALUES = 1 << 17


class LazyTables:
    """A model's lazy tables, as a `backends.base.Tables`. It has none until `traced` finds them."""

    def __init__(self, model: keras.Model) -> None:
        self.steps_behind = 0
        self._model = model
        self._large: dict[str, Any] = {}  # the weights, by their keys
        self._by_handle: dict[int, str] = {}
        self._looked_up: dict[int, Any] = {}  # the handles of variables, by their ids
        self._lazy: dict[str, tuple[Any, LazyTable]] = {}  # with its optimizer
        self._dense: dict[str, str | None] = {}  # with the reason, if the user should hear it
        self._trials: dict[int, bool] = {}
        self._applying = applying.Applying({})

    def traced(self, trace: Callable[[Step], StepGraph], step: Step) -> StepGraph:
        """Traces the step, and again if that shows that other tables should have been lazy."""
        self._choose()
        while True:
            try:
                steps = trace(partial(self._run, step))
            except Exception as error:
                if not self._lazy:
                    raise
                reason = f"the step cannot be traced otherwise ({type(error).__name__})"
                self._dense |= dict.fromkeys(self._lazy, reason)
                self._choose()
                continue
            self._rule_out(steps.graph)
            if not self._choose():
                if self._lazy:  # a first update copies a slot whose zeros some garbage still holds
                    gc.collect()
                return steps

    @property
    def notes(self) -> list[str]:
        """Lines for the log, on which tables are lazy and why the others are not."""
        lazy = ", ".join(path_of(self._large[key]) for key in self._lazy)
        return [f"Each step updates only the used rows of {lazy}."] * bool(lazy) + [
            f"Each step updates all {self._large[key].shape[0]:,} rows of "
            f"{path_of(self._large[key])}, because {reason}."
            for key, reason in self._dense.items()
            if reason
        ]

    @property
    def spared_values(self) -> int:
        keys = [*self._lazy, *(key for key, reason in self._dense.items() if not reason)]
        return sum(math.prod(self._large[key].shape) for key in keys)

    def admit(self, steps: int) -> int:
        if not self._lazy:
            return steps
        if self.steps_behind == MOST_STEPS_BEHIND:
            self.catch_up()
        steps = min(steps, MOST_STEPS_BEHIND - self.steps_behind)
        self.steps_behind += steps
        return steps

    def catch_up(self) -> None:
        if self.steps_behind:
            self.steps_behind = 0
            for _, table in self._lazy.values():
                table.catch_up()

    @contextmanager
    def catching_up_on_use(self) -> Iterator[None]:
        if self.steps_behind and not patches.sees_every_use():
            self.catch_up()
        if not self.steps_behind:
            yield
            return

        def catch_up_aside() -> None:
            # In this thread, the callback may have a gradient tape or a device in force.
            if self.steps_behind:
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(self.catch_up).result()

        variables = [each for _, table in self._lazy.values() for each in table.variables]
        with patches.before_use(variables, catch_up_aside):
            yield

    def backlog(self) -> list[np.ndarray]:
        """Returns the number of steps and the tables' places, and then two arrays for each."""
        if not self.steps_behind:
            return []
        head = np.array([self.steps_behind, *map(self._weight_keys.index, self._lazy)])
        return [head, *(each for _, table in self._lazy.values() for each in table.backlog())]

    def take_backlog(self, arrays: list[np.ndarray]) -> None:
        steps, *places = arrays[0].tolist()
        self.steps_behind = steps if self._lazy else 0
        for place, last, lines in zip(places, arrays[1::2], arrays[2::2], strict=True):
            key = self._weight_keys[place]
            table = self._lazy[key][1] if key in self._lazy else self._formerly_lazy(place)
            table.take_backlog(last, lines)
            if key not in self._lazy:
                table.catch_up()

    @property
    def _weight_keys(self) -> list[str]:
        return [key_of(backend_variable(each)) for each in weights_of(self._model)]

    def _formerly_lazy(self, place: int) -> LazyTable:
        """Returns a LazyTable for a weight that was lazy at the checkpoint, and no longer is.

        That happens in a run that goes on with other settings, such as jit_compile.
        """
        weight = weights_of(self._model)[place]
        found = self._optimizers_of(weight)
        if len(found) != 1 or optimizers.obstacle(found[0], weight):
            raise SparkTFError(
                f"The checkpoint needs the optimizer that {path_of(weight)} had. Resume with the "
                "model that the run began with, or choose another run_id."
            )
        return optimizers.lazy_table(found[0], weight)

    def _find_large(self) -> None:
        """Finds the model's large weights anew, since a trace may have built more.

        It takes no trace to know that rows are looked up in an Embedding's table.
        """
        large = filter(_is_large, weights_of(self._model))
        self._large = {key_of(backend_variable(each)): each for each in large}
        self._by_handle = {id(_handle_of(each)): key for key, each in self._large.items()}
        for layer in keras_internals.all_layers(self._model):
            for weight in layer.trainable_weights if is_a(layer, "layers.Embedding") else ():
                if key := self._by_handle.get(id(handle := _handle_of(weight))):
                    self._looked_up[id(handle)] = handle
                    if getattr(layer, "lora_enabled", False):
                        self._dense[key] = "with LoRA, Keras computes all of it to look rows up"
                    elif layer.embeddings_regularizer:
                        self._dense[key] = "it has a regularizer"

    def _choose(self) -> bool:
        """Makes lazy each table against which nothing is known. Returns whether any has changed."""
        before = set(self._lazy)
        self._find_large()
        for key, weight in self._large.items():  # in the same order on every worker
            is_open = key not in self._dense and key not in self._lazy
            is_open = is_open and id(_handle_of(weight)) in self._looked_up
            # A custom step's optimizer is built by the first trace.
            if not (is_open and (found := self._optimizers_of(weight))):
                continue
            if reason := self._obstacle(found, weight):
                self._dense[key] = reason
            elif optimizers.touches_only_used_rows(found[0], weight):
                self._dense[key] = None
            elif not self._equals_keras(found[0]):
                self._dense[key] = "this version of its optimizer has other arithmetic"
            else:
                self._lazy[key] = found[0], optimizers.lazy_table(found[0], weight)
        self._lazy = {key: each for key, each in self._lazy.items() if key not in self._dense}
        return set(self._lazy) != before

    def _optimizers_of(self, weight: Any) -> list[Any]:
        weights = weights_of(self._model)
        return [
            each
            for each in reachable(self._model)
            if is_a(each, "Optimizer") and not _wraps_optimizers(each)
            if any(weight is x for x in state_access.optimized_variables(each, weights))
        ]

    def _obstacle(self, found: list[Any], weight: Any) -> str | None:
        if len(found) > 1:
            return "it has several optimizers"
        for option in ("run_eagerly", "jit_compile"):
            if getattr(self._model, option):
                return f"the model is compiled with {option}"
        for option in ("regularizer", "constraint"):
            if getattr(weight, option, None):
                return f"it has a {option}"
        return optimizers.obstacle(found[0], weight)

    def _equals_keras(self, optimizer: Any) -> bool:
        if id(optimizer) not in self._trials:
            self._trials[id(optimizer)] = applying.equals_keras(optimizer)
        return self._trials[id(optimizer)]

    def _rule_out(self, graph: Any) -> None:
        calls_python = bool(self._lazy) and readers.calls_python(graph)
        for key, (_, table) in self._lazy.items():
            if key in self._applying.with_dense_gradient:
                self._dense[key] = "its gradient is dense, as that of a tied table is"
            elif calls_python:
                self._dense[key] = "the step calls Python code, which could read it"
            elif reason := readers.obstacle(graph, table):
                self._dense[key] = reason

    def _run(self, step: Step, data: Any) -> Any:
        self._applying = applying.Applying(self._lazy)
        with self._applying.in_force(), patches.lookups(self._look_up):
            return step(data)

    def _look_up(self, source: tf.Tensor, ids: tf.Tensor, gather: Any, name: Any) -> Any:
        handle = readers.handle_behind(source)
        self._looked_up[id(handle)] = handle
        key = self._by_handle.get(id(handle))
        if key not in self._lazy:
            return gather(name=name)
        if source.dtype != tf.resource and source.op.type in ("Cast", "Identity"):
            # Under mixed precision Keras casts the whole table. The rows alone give the same.
            return tf.cast(tf.gather(source.op.inputs[0], ids), source.dtype)
        if key in self._applying.updated:  # `source` may have been read before the update
            self._dense[key] = "the step looks rows up after it has updated them"
        with tf.name_scope(SCOPE):  # which a `name` may override
            return self._lazy[key][1].corrected(gather(), ids)


def _is_large(weight: Any) -> bool:
    return (
        weight.trainable and len(weight.shape) == 2 and math.prod(weight.shape) >= SMALLEST_VALUES
    )


def _handle_of(weight: Any) -> tf.Tensor:
    return backend_variable(weight).handle


def _wraps_optimizers(optimizer: Any) -> bool:
    """Returns whether an optimizer only wraps others, like LossScaleOptimizer or MultiOptimizer."""
    return hasattr(optimizer, "inner_optimizer") or hasattr(optimizer, "_inner_optimizers")
