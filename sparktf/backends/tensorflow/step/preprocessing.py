"""Runs `preprocess` or a model's preprocessor within a step, as one process would run it."""

from collections.abc import Callable
from typing import Any

import keras

from sparktf.backends.tensorflow.patches.parts import PartCall
from sparktf.backends.tensorflow.patches.replacing import replacing
from sparktf.backends.tensorflow.step.global_batch import GlobalBatch, Needs


class Preprocessing:
    def __init__(
        self, name: str, in_graph: Callable[[Any], Any], batch: GlobalBatch, needs: Needs
    ) -> None:
        """`name` is the one that the function had when the step was examined."""
        self._name, self._in_graph = name, in_graph
        self._batch, self._needs = batch, needs
        self._seeds: dict[int, keras.Variable] = {}

    @property
    def seeds(self) -> list[keras.Variable]:
        """The states of the random layers that it has called."""
        return list(self._seeds.values())

    def __call__(self, given: Any) -> Any:
        plain: Callable[..., Any] = keras.random.SeedGenerator.next

        def next_seed(generator: Any, *arguments: Any, **named: Any) -> Any:
            self._seeds[id(generator.state)] = generator.state
            return plain(generator, *arguments, **named)

        call = PartCall(None, self._name, ((given,), {}), self._in_graph)
        with (
            replacing(keras.random.SeedGenerator, "next", next_seed),
            self._batch.while_preprocessing(self._needs) as whole_batch,
        ):
            return whole_batch.call(call)
