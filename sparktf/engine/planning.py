"""Checks a fit at the driver, and decides what its workers are to do."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sparktf._spark import settings
from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.fingerprint import preprocess_fingerprint
from sparktf.backends.tensorflow.patches.checks import check_keras_and_tensorflow
from sparktf.backends.tensorflow.signature import fixed_batch
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.step.gradient_buffers import takes_several_buffers
from sparktf.backends.tensorflow.worker.jobs import FitJob
from sparktf.batches.reader import ReadingPlan
from sparktf.engine import callback_setup, class_weights, randomness, refusals, windowing
from sparktf.engine.blueprint import Blueprint
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run
from sparktf.engine.screening import screened
from sparktf.inference.passes import TablePass
from sparktf.model.signature import Signature
from sparktf.staging import petastorm_tables
from sparktf.staging.tables import Prepared
from sparktf.store.workspace import Workspace
from sparktf.training.plans import CheckpointPlan, LoopPlan

# Counted in one pass over the rows, so that more epochs continue the very same arithmetic.
_STEPS_WORTH_XLA = 200


class FitPlanner:
    def __init__(self, rows: Rows, request: FitRequest) -> None:
        """Refuses all that it can without reading a row."""
        request = refusals.within_keras_limits(request)
        self._rows, self.request, self._spark = rows, request, rows.spark
        refusals.check_combination(request)
        if request.reader == "petastorm":
            petastorm_tables.check_installed()
        # A model's preprocessor may make the labels, so their columns are looked at later.
        feature_types = rows.types(replace(request, label_cols=[]).selection)
        gpus.hide_from_driver()
        check_keras_and_tensorflow()
        self._randomness = randomness.of(request)
        self.blueprint = Blueprint(request)
        request = self.request = self.blueprint.without_needless_labels(request, feature_types)
        types = rows.types(request.selection)
        windowing.check(request, types)
        refusals.check_feature_types(request, self.blueprint.model, types)
        refusals.check_validation_types(request, rows, types)
        callbacks = self.blueprint.callbacks
        self.backup = callback_setup.Backup.among(callbacks)
        self.files = callback_setup.file_targets(callbacks, request.resources.timeout)
        self._cache_bytes = settings.cache_bytes(self._spark)
        self._checkpoint_seconds = settings.seconds(self._spark, settings.CHECKPOINT_SECONDS, 300)
        self._auto_xla = settings.flag(self._spark, settings.AUTO_XLA, default=True)

    def plan(self, data: Prepared, workspace: Workspace, run: Run) -> FitJob:
        request, blueprint = self.request, self.blueprint
        data = windowing.examples(data, request, has_preprocess=bool(request.preprocess))
        signature = blueprint.signature(data)
        windowing.check_inputs(signature, request)
        blueprint.check_state(signature)
        targets = windowing.targets(signature, request, data)
        data = screened(self._spark, data, signature, request.preprocess, request)
        identity = {"model": blueprint.fingerprint_for(run), **self._identity(data, signature)}
        seed = run.settle(identity, request.seed)
        reading = ReadingPlan.of(
            data,
            windowing.layout(signature, targets, data, request, self._cache_bytes),
            self._cache_bytes,
            batch_size=request.batch_size,
            workers=request.resources.least_workers,
            shuffle=request.shuffle,
            seed=seed,
            validation_split=None if request.window else request.validation_split,
        )
        counts = [each.rows for each in (reading.training, reading.validation) if each]
        fixed_batch.check(
            blueprint.model, request.batch_size, request.resources.num_workers, counts
        )
        if request.class_weight:
            labels = TablePass(data.for_targets.training, reading.split)
            weights = class_weights.by_index(self._spark, request.class_weight, targets, labels)
            targets = replace(targets, class_weight=weights)
        blueprint.set_total_steps(
            request.epochs * (request.steps_per_epoch or reading.training.steps)
        )
        training = TablePass(windowing.to_adapt_on(data, request), reading.split)
        if blueprint.adapt(self._spark, signature, training, run):
            signature = blueprint.signature(data)
        batches = BatchSpecs.of(blueprint.model, signature, request.preprocess, targets)
        taken = batches if reading.validation else batches.without("test_step")
        expected = blueprint.expectation(taken, seed)
        run.settle_steps(expected.description)
        loop = LoopPlan(
            request.epochs,
            request.steps_per_epoch,
            self._checkpoint_plan(run),
            run.outbox,
            self.files,
            request.resources.timeout,
            asks_driver=request.on_epoch is not None,
        )
        return FitJob(
            code=blueprint.send(workspace.directory / "code"),
            signature=signature,
            targets=targets,
            reading=self._rows.reading(reading),
            loop=loop,
            seed=seed,
            randomness=self._randomness,
            expected=expected,
            batches=batches,
            exact=request.exact,
            auto_xla=self._auto_xla and reading.training.steps >= _STEPS_WORTH_XLA,
            overlaps=takes_several_buffers(blueprint.model),
            result=workspace.directory / "trained",
            state=workspace.directory / "state" if request.wants_state else None,
        )

    def _identity(self, data: Prepared, signature: Signature) -> Mapping[str, Any]:
        """What a fit must share with the run that it resumes, besides its model."""
        names = ["feature_cols", "label_cols", "weight_col", "class_weight", "validation_col"]
        names += ["validation_split", "batch_size", "steps_per_epoch", "shuffle", "adapt", "exact"]
        if self.blueprint.takes_steps:
            names.append("epochs")
        counts = {"rows": data.rows, "training_rows": data.training.rows}
        counts |= {"values": data.fingerprint, "order": data.order}
        given = {name: getattr(self.request, name) for name in names}
        given["window"] = self.request.window_spec and str(self.request.window_spec)
        given["KerasModel"] = self.request.earlier_digest
        preprocess = preprocess_fingerprint(self.request.preprocess, signature)
        return {**preprocess, **counts, **given}

    def _checkpoint_plan(self, run: Run) -> CheckpointPlan:
        return CheckpointPlan(
            run.directory,
            self._checkpoint_seconds,
            wanted=bool(run.outlives_failure or self.request.resources.max_retries),
            kept=run.name is not None,
            every_epoch=self.backup is not None,
            every_steps=self.backup.every_steps if self.backup else None,
            is_resumed=run.is_resumed,
            other_owner=run.other_owner,
        )
