"""Puts one worker's model, rows and steps together."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras

from sparktf.batches.reader import Reader
from sparktf.collectives.operations import Collectives
from sparktf.model import gpus
from sparktf.model.signature import Signature, fixed_batch, masking, planning, tensors
from sparktf.model.signature.targets import Targets
from sparktf.training.replica import Replica
from sparktf.training.step import compilation, probe
from sparktf.training.step.global_batch import GlobalBatch
from sparktf.training.step.graph import StepGraph
from sparktf.training.step_runner import StepRunner


@dataclass(frozen=True)
class Assembly:
    model: keras.Model
    signature: Signature
    targets: Targets
    preprocess: tensors.Preprocess | None
    collectives: Collectives

    def for_training(
        self, training: Reader, validation: Reader | None, auto_xla: bool
    ) -> tuple[Replica, StepRunner, StepRunner | None]:
        model = self.model
        planning.build_if_needed(model, self.signature, self.preprocess)
        if type(model).train_step is keras.Model.train_step and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
        self._check_batches(training)
        self._choose_kernels()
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
            StepRunner(train_steps, training, replica, self.collectives),
            StepRunner(test_steps, validation, replica, self.collectives)
            if validation and test_steps
            else None,
        )

    def for_evaluation(self, reader: Reader) -> StepRunner:
        self._check_batches(reader)
        self._choose_kernels()
        if self.collectives.size > 1:
            probe.check_divisible(self.model, partial(self._copies_of_row, reader))
        batch = GlobalBatch(self.model, self.collectives)
        steps = self._steps(batch, reader, False, self.model.jit_compile)
        self.model.reset_metrics()
        return StepRunner(steps, reader, Replica(self.model, self.collectives), self.collectives)

    def _steps(self, batch: GlobalBatch, reader: Reader, training: bool, xla: bool) -> StepGraph:
        model = self.model
        rows = fixed_batch.required_rows(model)
        step = compilation.plain_step(model.train_step if training else model.test_step, batch)
        if xla and not model.run_eagerly:
            step = compilation.compiled_step(model, training, batch)
        if model.run_eagerly:
            probe.make_variables(model, training, self._copies_of_row(reader, rows or 1))
        step = compilation.without_table_copies(step, model)
        targets = self.targets if training else replace(self.targets, class_weight=None)

        def arrange(given: list[Any]) -> Any:
            data = tensors.training_batch(self.signature, targets, self.preprocess, given)
            return fixed_batch.with_rows(data, rows) if rows else data

        return StepGraph(step, batch, self._feeds, arrange, model.run_eagerly)

    def _choose_kernels(self) -> None:
        # cuDNN fails on a row that is empty, or masked anywhere but at its end.
        if masking.may_mask(self.model):
            gpus.use_cudnn_only_if_asked(self.model)

    def _check_batches(self, reader: Reader) -> None:
        schedule = reader.schedule
        fixed_batch.check(self.model, schedule.batch_size, self.collectives.size, [schedule.rows])

    @property
    def _feeds(self) -> list[Any]:
        return [*self.signature.features, *self.targets.feeds]

    def _copies_of_row(self, reader: Reader, count: int) -> Any:
        pairs = zip(self._feeds, reader.copies_of_row(count), strict=True)
        found = [tensors.from_parts(feed, parts) for feed, parts in pairs]
        return tensors.training_batch(self.signature, self.targets, self.preprocess, found)
