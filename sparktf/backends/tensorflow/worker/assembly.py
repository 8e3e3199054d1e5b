"""Puts one worker's model, rows and steps together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.backends.tensorflow.lazy.tables import LazyTables
from sparktf.backends.tensorflow.object_internals import key_of
from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.backends.tensorflow.patches.parts import PREPROCESS, PREPROCESSOR
from sparktf.backends.tensorflow.signature import (
    fixed_batch,
    planning,
    preprocessor,
    tensors,
)
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.step import compilation, embeddings, padding
from sparktf.backends.tensorflow.step.dry_run import dry_run
from sparktf.backends.tensorflow.step.global_batch import GlobalBatch
from sparktf.backends.tensorflow.step.graph import StepGraph
from sparktf.backends.tensorflow.step.needs import Examination
from sparktf.backends.tensorflow.step.preprocessing import Preprocessing
from sparktf.backends.tensorflow.worker.unlisted import unlisted_variables
from sparktf.batches.reader import Reader
from sparktf.model import masks, state_access, tasks
from sparktf.model.libraries import overrides
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets
from sparktf.training.replica import Replica, metric_state_of
from sparktf.training.step_runner import StepRunner

_TRIAL_ROWS = 5


def choose_kernels(model: keras.Model) -> None:
    # cuDNN fails on a row that is empty, or masked anywhere but at its end.
    if masks.may_mask(model):
        gpus.use_cudnn_only_if_asked(model)


@dataclass(frozen=True)
class Assembly:
    model: keras.Model
    signature: Signature
    targets: Targets
    batches: BatchSpecs
    preprocess: tensors.Preprocess | None
    collectives: TensorCollectives
    most_workers: int  # that the job may come to have
    exact: bool = True
    seed: int = 0

    def for_training(
        self, training: Reader, validation: Reader | None, auto_xla: bool
    ) -> tuple[Replica, StepRunner, StepRunner | None]:
        model = self.model
        planning.build_if_needed(model, self.signature, self._plain_preprocess)
        if not overrides(model, "train_step") and not state_access.is_built(model.optimizer):
            state_access.build(model.optimizer, model.trainable_weights)
        batch = self._global_batch(training)
        xla = model.jit_compile or (auto_xla and compilation.is_simple(model))
        train_steps = self._steps(batch, training, True, xla)
        test_steps = None
        if validation:
            test_steps = self._steps(batch, validation, False, model.jit_compile)
        replica = self._replica(batch, [train_steps, *filter(None, [test_steps])])
        return (
            replica,
            StepRunner(train_steps, training, replica, self.collectives),
            StepRunner(test_steps, validation, replica, self.collectives)
            if validation and test_steps
            else None,
        )

    def for_evaluation(self, reader: Reader) -> StepRunner:
        batch = self._global_batch(reader)
        steps = self._steps(batch, reader, False, self.model.jit_compile)
        self.model.reset_metrics()
        return StepRunner(steps, reader, self._replica(batch, [steps]), self.collectives)

    def _replica(self, batch: GlobalBatch, steps: list[StepGraph]) -> Replica:
        """Returns the worker's Replica, aligned with those of the others.

        Call it once the steps are traced, when all variables exist.
        """
        seeds = [*patches.seed_states(self.model), *(x for each in steps for x in each.seeds)]
        seeds += batch.counters.among([x for each in steps for x in each.variables])
        known = {key_of(state_access.backend_variable(each)) for each in seeds}
        others = [each for each in unlisted_variables(self.model) if key_of(each) not in known]
        replica = Replica(self.model, self.collectives, self.exact, seeds, others)
        replica.align()
        return replica

    def _global_batch(self, reader: Reader) -> GlobalBatch:
        schedule = reader.schedule
        fixed_batch.check(self.model, schedule.batch_size, self.collectives.size, [schedule.rows])
        choose_kernels(self.model)
        patches.seed_states(self.model)
        return GlobalBatch(self.model, self.collectives, self.exact, self.seed)

    def _steps(self, batch: GlobalBatch, reader: Reader, training: bool, xla: bool) -> StepGraph:
        model, pads_labels = self.model, bool(self.targets.padded)
        rows = fixed_batch.required_rows(model)
        sample = partial(self._sample, reader, training, rows or _TRIAL_ROWS)
        examination = Examination(
            model, self.preprocess, self.batches, training, self.exact, self.most_workers > 1
        )
        needs = examination.needs(partial(sample, self._ending_in_padding) if pads_labels else None)
        if needs.coupled and self.collectives.size > 1 and self.collectives.rank == 0:
            listed = ", ".join(needs.coupled)
            print(f"These may compare or mix rows, and so get the whole batch: {listed}.")
        step = compilation.plain_step(patches.step_of(model, training), batch, needs)
        if xla and not model.run_eagerly:
            step = compilation.compiled_step(model, training, batch, needs, pads_labels)
        preprocess = own = None
        if self.preprocess:
            in_graph = tensors.in_graph(self.preprocess, training)
            preprocess = Preprocessing(PREPROCESS, in_graph, batch, needs)
        if tasks.has_preprocessor(model):
            own = Preprocessing(PREPROCESSOR, partial(preprocessor.batch_for, model), batch, needs)
        pads = bool(preprocess or own) or any(feed.ragged for feed in self._feeds)

        def adjust(data: Any) -> Any:
            data = batch.share.pad_alike(data) if pads else data
            return fixed_batch.with_rows(data, rows) if rows else data

        if model.run_eagerly:  # no trace makes the variables of its metrics, optimizers and seeds
            with dry_run(model, training) as run, batch.counters.in_force():
                run.step(sample(lambda data: data))
            if preprocess:
                tensors.traced(preprocess, tensors.serving_spec(self.signature))
            if own:
                raw = self.batches.specs["raw train_step" if training else "raw test_step"]
                tf.function(own, autograph=False).get_concrete_function(raw)
        arrange = partial(self._arranged, preprocess, own, training, adjust)
        tables = LazyTables(model)

        def trace(step: compilation.Step) -> StepGraph:
            step = embeddings.touching_only_used_rows(step, model)
            return StepGraph(step, batch.share, self._feeds, arrange, model.run_eagerly, tables)

        steps = tables.traced(trace, step) if training else trace(step)
        for note in tables.notes if self.collectives.rank == 0 else ():
            print(note)
        steps.seeds = [seed for each in (preprocess, own) if each for seed in each.seeds]
        state = metric_state_of(model)
        steps.replicated_state = [state[at] for at in needs.replicated if not batch.share.is_whole]
        return steps

    @property
    def _feeds(self) -> list[Any]:
        return [*self.signature.features, *self.targets.feeds]

    @property
    def _plain_preprocess(self) -> tensors.Preprocess | None:
        return self.preprocess and tensors.in_graph(self.preprocess)

    def _sample(
        self, reader: Reader, training: bool, rows: int, adjust: Callable[[Any], Any]
    ) -> Any:
        pairs = zip(self._feeds, reader.sample(range(rows)), strict=True)
        found = [tensors.from_parts(feed, parts) for feed, parts in pairs]
        own = partial(preprocessor.batch_for, self.model)
        return self._arranged(self._plain_preprocess, own, training, adjust, found)

    def _ending_in_padding(self, data_and_masks: Any) -> Any:
        """Makes the last position of a sample's rows padding, since all may have one length."""
        masks = [each for each in tf.nest.flatten(data_and_masks[1]) if each is not None]
        widths = {each.shape[1] for each in masks if each.shape[1] > 1}

        def cleared(tensor: tf.Tensor) -> tf.Tensor:
            if tensor.shape.rank < 2 or tensor.shape[1] not in widths:
                return tensor
            return tf.concat([tensor[:, :-1], tf.zeros_like(tensor[:, -1:])], 1)

        return padding.map_rows(cleared, data_and_masks)

    def _arranged(
        self,
        preprocess: tensors.Preprocess | None,
        own_preprocessor: Callable[[Any], Any] | None,
        training: bool,
        adjust: Callable[[Any], Any],
        given: list[Any],
    ) -> Any:
        """Turns `given`, which has one tensor for each feed, into the argument of a step."""
        targets = self.targets if training else replace(self.targets, class_weight=None)
        data = tensors.training_batch(self.signature, targets, preprocess, given)
        data = own_preprocessor(data) if own_preprocessor else data
        if not targets.padded:
            return adjust(data)
        data, masks = adjust((data, tensors.label_masks(self.signature, targets, given)))
        padding.mark(data[1], masks)
        return data
