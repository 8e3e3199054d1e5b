"""A fit at the driver: check, stage, plan, launch, and collect the trained model."""

import io
import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from sparktf._spark import settings
from sparktf._spark.progress_bar import without_progress_bar
from sparktf.batches.loading import Layout
from sparktf.batches.reader import ReadingPlan
from sparktf.cluster import preflight, security
from sparktf.cluster.keys import Key
from sparktf.cluster.launcher import launch
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.engine import callback_setup, class_weights, randomness, refusals, row_order
from sparktf.engine.blueprint import Blueprint
from sparktf.engine.fingerprint import preprocess_fingerprint
from sparktf.engine.listener import Listener
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run, open_run
from sparktf.engine.screening import screened
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model import gpus
from sparktf.model.copying.state import ModelState
from sparktf.model.libraries import switches
from sparktf.model.patches.checks import check_keras_and_tensorflow
from sparktf.model.proof.expectation import is_about_a_difference
from sparktf.model.saved import files
from sparktf.model.saved.trained_model import TrainedModel
from sparktf.model.signature import Signature, fixed_batch
from sparktf.model.signature.batch_specs import BatchSpecs
from sparktf.model.signature.targets import plan_targets
from sparktf.staging import petastorm_tables
from sparktf.staging.tables import Prepared
from sparktf.store.failures import StoreError
from sparktf.store.locating import resolve_store
from sparktf.store.location import Location
from sparktf.store.workspace import Workspace
from sparktf.training.jobs import FitJob, FitOutcome
from sparktf.training.outbox import Delivery
from sparktf.training.plans import CheckpointPlan, LoopPlan
from sparktf.training.startup import PRELOAD, QuickStart
from sparktf.training.step.exchange import takes_several_buffers

_LOG = logging.getLogger("sparktf")
# Counted in one pass over the rows, so that more epochs continue the very same arithmetic.
_STEPS_WORTH_XLA = 200


@dataclass(frozen=True)
class FitResult:
    trained: TrainedModel
    history: dict[str, list[Any]]
    state: ModelState | None = None


class Fit:
    def __init__(self, rows: Rows, request: FitRequest) -> None:
        """Refuses all that it can without reading a row."""
        request = refusals.within_keras_limits(request)
        self._rows, self._request, self._spark = rows, request, rows.spark
        refusals.check_combination(request)
        if request.reader == "petastorm":
            petastorm_tables.check_installed()
        types = rows.types(request.selection)
        gpus.hide_from_driver()
        check_keras_and_tensorflow()
        self._randomness = randomness.of(request)
        self._blueprint = Blueprint(request)
        refusals.check_feature_types(request, self._blueprint.model, types)
        refusals.check_validation_types(request, rows, types)
        callbacks = self._blueprint.callbacks
        self._backup = callback_setup.Backup.among(callbacks)
        self._files = callback_setup.file_targets(callbacks, request.resources.timeout)
        self._cache_bytes = settings.cache_bytes(self._spark)
        self._checkpoint_seconds = settings.seconds(self._spark, settings.CHECKPOINT_SECONDS, 300)
        resources = replace(request.resources, variables=switches())
        self._warm = WarmPlan.of(self._spark, resources, PRELOAD)
        self._auto_xla = settings.flag(self._spark, settings.AUTO_XLA, default=True)
        self._resources = security.with_transport(self._spark, resources)
        preflight.check_cluster(self._spark, self._resources)

    def run(self) -> FitResult:
        request, backup = self._request, self._backup
        store = resolve_store(self._spark, request.store, request.resources.timeout)
        run_id = request.run_id or (backup.run_id() if backup else None)
        with (
            self._rows.workspace(store).section() as workspace,
            open_run(workspace, run_id, request.resumable) as run,
        ):
            began = time.monotonic()
            data = row_order.restored(self._stage(store), run, request, self._spark, workspace)
            staged = time.monotonic()
            job = self._plan(data, workspace, run)
            with row_order.kept_for_a_resume(data, run, request):
                outcome, steps = self._train(job, workspace, run)
            ended = time.monotonic()
            trained = self._collect(outcome)
            state = ModelState(outcome.state.read()) if outcome.state else None
        if backup and not request.run_id:
            backup.finish(run.directory)
        saving = outcome.saving_seconds
        phases = {"staging": staged - began, "start-up": ended - staged - steps - saving}
        _log_times(phases | {"steps": steps, "finish": saving + time.monotonic() - ended})
        return FitResult(trained, outcome.history, state)

    def _collect(self, outcome: FitOutcome) -> TrainedModel:
        source, own_classes = self._blueprint.source, self._blueprint.parcel.own_classes
        trained = TrainedModel(source, self._request.preprocess, own_classes)
        packed = outcome.model
        assert packed is not None
        with io.BytesIO(packed) if isinstance(packed, bytes) else packed.reading() as file:
            files.unpack(file, trained.directory)
        return trained

    def _stage(self, store: Location) -> Prepared:
        request = self._request
        data = self._rows.prepare(request.selection, store, self._warm)
        if request.validation_data is None:
            return data
        try:
            held_out = self._rows.beside(request.validation_data).prepare(request.selection, store)
        except SparkTFError as error:
            raise SparkTFError(f"In validation_data: {error}") from None
        return data.validated_on(held_out)

    def _plan(self, data: Prepared, workspace: Workspace, run: Run) -> FitJob:
        request, blueprint = self._request, self._blueprint
        signature = blueprint.signature(data)
        blueprint.check_state(signature)
        targets = plan_targets(signature, request.label_cols, request.weight_col, data)
        data = screened(self._spark, data, signature, request.preprocess, request)
        identity = {"model": blueprint.fingerprint_for(run), **self._identity(data, signature)}
        seed = run.settle(identity, request.seed)
        reading = ReadingPlan.of(
            data,
            Layout.of([*signature.features, *targets.feeds], data),
            self._cache_bytes,
            batch_size=request.batch_size,
            workers=request.resources.least_workers,
            shuffle=request.shuffle,
            seed=seed,
            validation_split=request.validation_split,
        )
        counts = [each.rows for each in (reading.training, reading.validation) if each]
        fixed_batch.check(
            blueprint.model, request.batch_size, request.resources.num_workers, counts
        )
        training = TablePass(data.training, reading.split)
        if request.class_weight:
            weights = class_weights.by_index(self._spark, request.class_weight, targets, training)
            targets = replace(targets, class_weight=weights)
        blueprint.set_total_steps(
            request.epochs * (request.steps_per_epoch or reading.training.steps)
        )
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
            self._files,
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
        if self._blueprint.takes_steps:
            names.append("epochs")
        counts = {"rows": data.rows, "training_rows": data.training.rows}
        counts |= {"values": data.fingerprint, "order": data.order}
        given = {name: getattr(self._request, name) for name in names}
        given["KerasModel"] = self._request.earlier_digest
        preprocess = preprocess_fingerprint(self._request.preprocess, signature)
        return {**preprocess, **counts, **given}

    def _checkpoint_plan(self, run: Run) -> CheckpointPlan:
        return CheckpointPlan(
            run.directory,
            self._checkpoint_seconds,
            wanted=bool(run.outlives_failure or self._request.resources.max_retries),
            kept=run.name is not None,
            every_epoch=self._backup is not None,
            every_steps=self._backup.every_steps if self._backup else None,
            is_resumed=run.is_resumed,
            other_owner=run.other_owner,
        )

    def _train(self, job: FitJob, workspace: Workspace, run: Run) -> tuple[FitOutcome, float]:
        """A function that builds another model on a worker gives way to the driver's result."""
        try:
            return self._launch(job, workspace, run)
        except SparkTFError as error:
            if self._blueprint.source.build is None or not is_about_a_difference(error):
                raise
            try:
                code = self._blueprint.send_built(workspace.directory / "built")
            except SparkTFError:
                raise error from None
            _LOG.info("The workers get the model that the driver has built, because %s", error)
        return self._launch(replace(job, code=code), workspace, run)

    def _launch(self, job: FitJob, workspace: Workspace, run: Run) -> tuple[FitOutcome, float]:
        """With the seconds that the steps took."""
        spark, request = self._spark, self._request
        key = Key.new()
        delivery = Delivery(self._files, key, run.is_resumed and run.other_owner is None)
        description = f"sparktf: training {self._blueprint.model.name} {request.title}".rstrip()
        with without_progress_bar(spark) if request.verbose else nullcontext():
            listener = Listener(spark, request, delivery, run.outbox)
            arguments = QuickStart(job), self._resources, listener, description, self._warm, key
            try:
                outcome = launch(spark, workspace, *arguments)[0]
            except BaseException:
                with suppress(StoreError):  # which must not hide the fit's own error
                    delivery.empty(run.outbox.briefly())
                raise
            finally:
                listener.progress.close()
                run.keep_log(listener.output)
        delivery.empty(run.outbox)
        return outcome, listener.progress.seconds


def _log_times(seconds: Mapping[str, float]) -> None:
    spent = ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
    _LOG.info("The fit took: %s.", spent, extra={"phases": seconds})
