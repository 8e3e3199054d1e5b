"""Puts one worker's model, rows and steps together."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras

from sparktf.data.reader import Reader
from sparktf.network import planning, tensors
from sparktf.network.signature import Signature
from sparktf.network.targets import Targets
from sparktf.training import compilation, probe
from sparktf.training.collectives import Collectives
from sparktf.training.global_batch import GlobalBatch
from sparktf.training.passes import Passes
from sparktf.training.replica import Replica
from sparktf.training.steps import Steps


@dataclass(frozen=True)
class Assembly:
    model: keras.Model
    signature: Signature
    targets: Targets
    preprocess: tensors.Preprocess | None
    collectives: Collectives

    def for_training(
        self, training: Reader, validation: Reader | None, auto_xla: bool
    ) -> tuple[Replica, Passes, Passes | None]:
        model = self.model
        planning.build_if_needed(model, self.signature, self.preprocess)
        if type(model).train_step is keras.Model.train_step and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
        sums = set()
        if self.collectives.size > 1:
            sums = probe.check_divisible(model, partial(self._copies_of_row, training))
        batch = GlobalBatch(model, self.collectives, sums)
        xla = model.jit_compile or (auto_xla and compilation.gains_from_xla(model))
        train_steps = self._steps(batch, training, True, xla)
        test_steps = validation and self._steps(batch, validation, False, model.jit_compile)
        replica = Replica(model, self.collectives)
        replica.align()
        return (
            replica,
            Passes(train_steps, training, replica, self.collectives),
            Passes(test_steps, validation, replica, self.collectives)
            if validation and test_steps
            else None,
        )

    def for_evaluation(self, reader: Reader) -> Passes:
        if self.collectives.size > 1:
            probe.check_divisible(self.model, partial(self._copies_of_row, reader))
        batch = GlobalBatch(self.model, self.collectives)
        steps = self._steps(batch, reader, False, self.model.jit_compile)
        self.model.reset_metrics()
        return Passes(steps, reader, Replica(self.model, self.collectives), self.collectives)

    def _steps(self, batch: GlobalBatch, reader: Reader, training: bool, xla: bool) -> Steps:
        model = self.model
        step = compilation.plain_step(model.train_step if training else model.test_step, batch)
        if xla and not model.run_eagerly:
            step = compilation.compiled_step(model, training, batch)
        if model.run_eagerly:
            probe.make_variables(model, training, self._copies_of_row(reader, 1))
        step = compilation.without_table_copies(step, model)
        targets = self.targets if training else replace(self.targets, class_weight=None)
        arrange = partial(tensors.training_batch, self.signature, targets, self.preprocess)
        return Steps(step, batch, self._feeds, arrange, model.run_eagerly)

    @property
    def _feeds(self) -> list[Any]:
        return [*self.signature.features, *self.targets.feeds]

    def _copies_of_row(self, reader: Reader, count: int) -> Any:
        pairs = zip(self._feeds, reader.copies_of_row(count), strict=True)
        found = [tensors.from_parts(feed, parts) for feed, parts in pairs]
        return tensors.training_batch(self.signature, self.targets, self.preprocess, found)
