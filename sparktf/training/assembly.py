"""Puts one worker's model, rows and steps together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.batches.reader import Reader
from sparktf.collectives.operations import Collectives
from sparktf.model import gpus, state_access
from sparktf.model.copying.custom_objects import find
from sparktf.model.libraries import overrides
from sparktf.model.patches import steps as patches
from sparktf.model.signature import Signature, fixed_batch, masking, planning, tensors
from sparktf.model.signature.targets import Targets
from sparktf.training.augmentation import Augmentation
from sparktf.training.replica import Replica
from sparktf.training.safety_net import SafetyNet
from sparktf.training.step import compilation, embeddings, padding
from sparktf.training.step.global_batch import GlobalBatch, Needs
from sparktf.training.step.graph import StepGraph
from sparktf.training.step.probe import Probe, make_variables
from sparktf.training.step_runner import StepRunner

_TRIAL_ROWS = 5


@dataclass(frozen=True)
class Assembly:
    model: keras.Model
    signature: Signature
    targets: Targets
    preprocess: tensors.Preprocess | None
    collectives: Collectives
    exact: bool = True
    augmenting: tensors.Preprocess | None = None  # the user's `preprocess`, if it takes `training`

    def for_training(
        self, training: Reader, validation: Reader | None, auto_xla: bool
    ) -> tuple[Replica, StepRunner, StepRunner | None]:
        model = self.model
        planning.build_if_needed(model, self.signature, self.preprocess)
        if not overrides(model, "train_step") and not state_access.is_built(model.optimizer):
            state_access.build(model.optimizer, model.trainable_weights)
        batch = self._global_batch(training)
        xla = model.jit_compile or (auto_xla and compilation.is_simple(model))
        augmentation = Augmentation(self.augmenting, batch.share) if self.augmenting else None
        if augmentation and model.run_eagerly:  # its seeds must be known before the first step
            augmentation.trace(tensors.serving_spec(self.signature))
        train_steps = self._steps(batch, training, True, xla, augmentation)
        test_steps = validation and self._steps(batch, validation, False, model.jit_compile)
        seeds = augmentation.seeds if augmentation else []
        replica = Replica(model, self.collectives, self.exact, seeds)
        replica.align()
        return (
            replica,
            self._runner(train_steps, batch, training, replica, True),
            self._runner(test_steps, batch, validation, replica, False)
            if validation and test_steps
            else None,
        )

    def for_evaluation(self, reader: Reader) -> StepRunner:
        batch = self._global_batch(reader)
        steps = self._steps(batch, reader, False, self.model.jit_compile)
        self.model.reset_metrics()
        replica = Replica(self.model, self.collectives, self.exact)
        replica.align()
        return self._runner(steps, batch, reader, replica, False)

    def _global_batch(self, reader: Reader) -> GlobalBatch:
        schedule = reader.schedule
        fixed_batch.check(self.model, schedule.batch_size, self.collectives.size, [schedule.rows])
        self._choose_kernels()
        patches.seed_states(self.model)
        data = tf.nest.flatten(self._sample(reader, False, [0]))
        takes_text = any(getattr(each, "dtype", None) == tf.string for each in data)
        return GlobalBatch(self.model, self.collectives, self.exact, takes_text)

    def _steps(
        self,
        batch: GlobalBatch,
        reader: Reader,
        training: bool,
        xla: bool,
        augmentation: tensors.Preprocess | None = None,
    ) -> StepGraph:
        model, pads_labels = self.model, bool(self.targets.padded)
        rows, needs = fixed_batch.required_rows(model), Needs()
        if self.collectives.size > 1 or pads_labels:
            few = rows or _trial_rows(reader), reader.share_rows
            probe = self._probe(reader, training)
            needs = probe.needs(few, reader.schedule.batch_size, pads_labels)
        step = compilation.plain_step(patches.step_of(model, training), batch, needs)
        if xla and not model.run_eagerly:
            step = compilation.compiled_step(model, training, batch, needs, pads_labels)
        if model.run_eagerly:
            make_variables(model, training, self._sample(reader, training, range(rows or 1)))
        step = embeddings.touching_only_used_rows(step, model)
        pads = self.preprocess is not None or any(feed.ragged for feed in self._feeds)

        def adjust(data: Any) -> Any:
            data = batch.share.pad_alike(data) if pads else data
            return fixed_batch.with_rows(data, rows) if rows else data

        arrange = partial(self._arranged, augmentation or self.preprocess, training, adjust)
        return StepGraph(step, batch.share, self._feeds, arrange, model.run_eagerly)

    def _runner(
        self, steps: StepGraph, batch: GlobalBatch, reader: Reader, replica: Replica, training: bool
    ) -> StepRunner:
        rows = _trial_rows(reader)
        is_plain = compilation.is_simple(self.model) and not (training and self.augmenting)
        if self.exact and self.collectives.size > 1 and not is_plain:
            # A step that fails on one worker would leave the others waiting for it.
            probe = self._probe(reader, training)
            fails = find(self.model) and not all(map(probe.takes, (rows, rows // 2)))
            if not self.collectives.anyone(fails):
                activity = "The trained model" if training else "The evaluation"
                SafetyNet(steps, batch, reader, replica).check(rows, activity)
        return StepRunner(steps, reader, replica, self.collectives)

    def _probe(self, reader: Reader, training: bool) -> Probe:
        sample = partial(self._sample, reader, training)
        return Probe(self.model, training, sample, self.collectives, self.exact)

    def _choose_kernels(self) -> None:
        # cuDNN fails on a row that is empty, or masked anywhere but at its end.
        if masking.may_mask(self.model):
            gpus.use_cudnn_only_if_asked(self.model)

    @property
    def _feeds(self) -> list[Any]:
        return [*self.signature.features, *self.targets.feeds]

    def _sample(self, reader: Reader, training: bool, numbers: Iterable[int]) -> Any:
        pairs = zip(self._feeds, reader.sample(numbers), strict=True)
        found = [tensors.from_parts(feed, parts) for feed, parts in pairs]
        return self._arranged(self.preprocess, training, lambda data: data, found)

    def _arranged(
        self,
        preprocess: tensors.Preprocess | None,
        training: bool,
        adjust: Callable[[Any], Any],
        given: list[Any],
    ) -> Any:
        """What a step gets for one tensor of each feed."""
        targets = self.targets if training else replace(self.targets, class_weight=None)
        data = tensors.training_batch(self.signature, targets, preprocess, given)
        if not targets.padded:
            return adjust(data)
        data, masks = adjust((data, tensors.label_masks(self.signature, targets, given)))
        padding.mark(data[1], masks)
        return data


def _trial_rows(reader: Reader) -> int:
    """No more than twice what a worker will have to hold anyway."""
    return min(_TRIAL_ROWS, 2 * reader.share_rows)
