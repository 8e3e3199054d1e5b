"""Checks a fit at the driver, and decides what its workers are to do."""

from dataclasses import replace
from typing import Any

from sparktf import _backend
from sparktf._spark import settings
from sparktf.batches.reader import ReadingPlan
from sparktf.engine import callback_setup, class_weights, refusals, windowing
from sparktf.engine.blueprint import Blueprint, FitJob, Plan
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run
from sparktf.engine.screening import screened
from sparktf.inference.passes import TablePass
from sparktf.model.signature import Signature
from sparktf.model.signature.classes import with_classes
from sparktf.staging import petastorm_tables
from sparktf.staging.tables import Prepared
from sparktf.store.workspace import Workspace
from sparktf.training.plans import CheckpointPlan, LoopPlan


class FitPlanner:
    def __init__(self, rows: Rows, request: FitRequest) -> None:
        """Checks the request and the model, as far as it can without reading a row."""
        request = refusals.within_keras_limits(request)
        self._rows, self.request, self._spark = rows, request, rows.spark
        refusals.check_combination(request)
        if request.reader == "petastorm":
            petastorm_tables.check_installed()
        # A model's preprocessor may make the labels, so their columns are looked at later.
        feature_types = rows.types(replace(request, label_cols=[]).selection)
        self.blueprint: Blueprint = _backend.module("driver.blueprint").Blueprint(rows, request)
        if self.blueprint.makes_own_labels(feature_types):
            request = self.request = replace(request, label_cols=[])
        types = rows.types(request.selection)
        windowing.check(request, types)
        refusals.check_feature_types(request, self.blueprint.model, types)
        refusals.check_validation_types(request, rows, types)
        callbacks = self.blueprint.callbacks
        self.backup = callback_setup.Backup.among(callbacks)
        self.files = callback_setup.file_targets(callbacks, request.resources.timeout)
        self._cache_bytes = settings.cache_bytes(self._spark)
        self._checkpoint_seconds = settings.seconds(self._spark, settings.CHECKPOINT_SECONDS, 300)

    def plan(self, data: Prepared, workspace: Workspace, run: Run) -> FitJob:
        request, blueprint = self.request, self.blueprint
        data = windowing.examples(data, request, has_preprocess=bool(request.preprocess))
        signature = self._signature(data)
        windowing.check_inputs(signature, request)
        blueprint.check_state(signature)
        targets = windowing.targets(signature, request, data)
        data = screened(self._spark, data, blueprint.to_screen_with(signature), request)
        identity = blueprint.identity(signature, run) | self._identity(data)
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
        if request.class_weight:
            labels = TablePass(data.for_targets.training, reading.split)
            weights = class_weights.by_index(self._spark, request.class_weight, targets, labels)
            targets = replace(targets, class_weight=weights)
        total_steps = request.epochs * (request.steps_per_epoch or reading.training.steps)
        blueprint.settle(reading, total_steps, seed)
        training = TablePass(windowing.to_adapt_on(data, request), reading.split)
        if blueprint.adapt(signature, training, run):
            signature = self._signature(data)
        loop = LoopPlan(
            request.epochs,
            request.steps_per_epoch,
            self._checkpoint_plan(run),
            run.outbox,
            self.files,
            request.resources.timeout,
            asks_driver=request.on_epoch is not None,
        )
        return blueprint.job(Plan(signature, targets, reading, loop, seed), workspace, run)

    def _signature(self, data: Prepared) -> Signature:
        request, signature = self.request, self.blueprint.signature(data)
        if not signature.unservable:
            signature.resolve_task(request.task)
        return with_classes(signature, request.label_cols, data, request.earlier)

    def _identity(self, data: Prepared) -> dict[str, Any]:
        """Returns what a fit must share with the run that it resumes, besides its model."""
        names = ["feature_cols", "label_cols", "weight_col", "class_weight", "validation_col"]
        names += ["validation_split", "batch_size", "steps_per_epoch", "shuffle", "adapt", "exact"]
        if self.blueprint.takes_steps:
            names.append("epochs")
        counts = {"rows": data.rows, "training_rows": data.training.rows}
        counts |= {"values": data.fingerprint, "order": data.order}
        given = {name: getattr(self.request, name) for name in names}
        given["window"] = self.request.window_spec and str(self.request.window_spec)
        given["KerasModel"] = self.request.earlier_digest
        return counts | given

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
