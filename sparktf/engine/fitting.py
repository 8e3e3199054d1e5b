"""A fit at the driver: check, stage, plan, launch, and collect the trained model."""

import io
import logging
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from sparktf._spark import settings
from sparktf.batches.loading import Layout
from sparktf.batches.reader import ReadingPlan
from sparktf.cluster import preflight, security
from sparktf.cluster.keys import Key
from sparktf.cluster.launcher import launch
from sparktf.cluster.output import show_output, tagged
from sparktf.cluster.protocol import Event
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.columns.arrays import ColumnType
from sparktf.engine import callback_setup, class_weights
from sparktf.engine.blueprint import Blueprint
from sparktf.engine.fingerprint import preprocess_fingerprint
from sparktf.engine.progress import Progress
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run, open_run
from sparktf.engine.screening import screened
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model import gpus
from sparktf.model.copying import seeds
from sparktf.model.copying.state import ModelState
from sparktf.model.libraries import is_a, switches
from sparktf.model.patches.checks import check_keras_and_tensorflow
from sparktf.model.saved import files
from sparktf.model.saved.trained_model import TrainedModel
from sparktf.model.signature import Signature, fixed_batch, planning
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
_LOG_LINES = 10_000


@dataclass(frozen=True)
class FitResult:
    trained: TrainedModel
    history: dict[str, list[Any]]
    state: ModelState | None = None


class Fit:
    def __init__(self, rows: Rows, request: FitRequest) -> None:
        """Refuses all that it can without reading a row."""
        self._rows, self._request, self._spark = rows, request, rows.spark
        _check_combination(request)
        if request.reader == "petastorm":
            petastorm_tables.check_installed()
        types = rows.types(request.selection)
        gpus.hide_from_driver()
        check_keras_and_tensorflow()
        self._blueprint = Blueprint(request)
        self._check_types(types)
        if request.validation_data is not None:
            self._check_validation_types(types)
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
        self._step_seconds = 0.0
        self._verdicts: dict[int, bool] = {}

    def run(self) -> FitResult:
        request, backup = self._request, self._backup
        store = resolve_store(self._spark, request.store, request.resources.timeout)
        run_id = request.run_id or (backup.run_id() if backup else None)
        with (
            self._rows.workspace(store).section() as workspace,
            open_run(workspace, run_id, request.resumable) as run,
        ):
            began = time.monotonic()
            data = self._stage(store)
            staged = time.monotonic()
            job = self._plan(data, workspace, run)
            outcome = self._launch(job, workspace, run)
            ended = time.monotonic()
            trained = self._collect(outcome)
            state = ModelState(outcome.state.read()) if outcome.state else None
        if backup and not request.run_id:
            backup.finish(run.directory)
        saving, steps = outcome.saving_seconds, self._step_seconds
        phases = {"staging": staged - began, "start-up": ended - staged - steps - saving}
        _log_times(phases | {"steps": steps, "finish": saving + time.monotonic() - ended})
        return FitResult(trained, outcome.history, state)

    def _collect(self, outcome: FitOutcome) -> TrainedModel:
        trained = TrainedModel(self._blueprint.source, self._request.preprocess)
        packed = outcome.model
        assert packed is not None
        with io.BytesIO(packed) if isinstance(packed, bytes) else packed.reading() as file:
            files.unpack(file, trained.directory)
        return trained

    def _check_types(self, types: Mapping[str, ColumnType]) -> None:
        request = self._request
        declared = not request.preprocess and planning.declared_signature(
            self._blueprint.model, request.feature_cols
        )
        for feed in declared.features if declared else ():
            feed.check_types(types)

    def _check_validation_types(self, types: Mapping[str, ColumnType]) -> None:
        try:
            found = self._rows.beside(self._request.validation_data).types(self._request.selection)
        except SparkTFError as error:
            raise SparkTFError(
                f"In validation_data: {error} A Pipeline's earlier stages do not transform it; "
                "there, use validation_col."
            ) from None
        for name, own in types.items():
            if not own.is_like(found[name]):
                raise SparkTFError(
                    f"Column {name!r} has another type in validation_data than in the training "
                    "rows. Cast it to the same."
                )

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
        request, backup, blueprint = self._request, self._backup, self._blueprint
        signature = blueprint.signature(data)
        blueprint.check_state(signature)
        targets = plan_targets(signature, request.label_cols, request.weight_col, data)
        data = screened(self._spark, data, signature, request.preprocess, request)
        seed = run.settle(self._identity(data, signature), request.seed)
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
        checkpoints = CheckpointPlan(
            run.directory,
            self._checkpoint_seconds,
            wanted=bool(run.outlives_failure or request.resources.max_retries),
            kept=run.name is not None,
            every_epoch=backup is not None,
            every_steps=backup.every_steps if backup else None,
            is_resumed=run.is_resumed,
            other_owner=run.other_owner,
        )
        loop = LoopPlan(
            request.epochs,
            request.steps_per_epoch,
            checkpoints,
            run.outbox,
            self._files,
            request.resources.timeout,
            asks_driver=request.on_epoch is not None,
        )
        code, result = blueprint.parcel.send(workspace.directory), workspace.directory / "trained"
        auto_xla = self._auto_xla and reading.training.steps >= _STEPS_WORTH_XLA
        state = workspace.directory / "state" if request.wants_state else None
        read = self._rows.reading(reading)
        overlaps = takes_several_buffers(blueprint.model)
        options = seed, _layer_seeds(request), request.exact, auto_xla, overlaps
        return FitJob(code, signature, targets, read, loop, *options, result, state)

    def _identity(self, data: Prepared, signature: Signature) -> Mapping[str, Any]:
        """What a fit must share with the run that it resumes."""
        names = ["feature_cols", "label_cols", "weight_col", "class_weight", "validation_col"]
        names += ["validation_split", "batch_size", "steps_per_epoch", "shuffle", "adapt"]
        names += ["epochs"] * self._blueprint.takes_steps
        counts = {"rows": data.rows, "training_rows": data.training.rows}
        counts["values"] = data.fingerprint
        given = {name: getattr(self._request, name) for name in names}
        preprocess = preprocess_fingerprint(self._request.preprocess, signature)
        return {"model": self._blueprint.fingerprint, **preprocess, **counts, **given}

    def _launch(self, job: FitJob, workspace: Workspace, run: Run) -> FitOutcome:
        request = self._request
        key = Key.new(self._resources.tls)
        delivery = Delivery(self._files, key, run.is_resumed and run.other_owner is None)
        output: deque[str] = deque(maxlen=_LOG_LINES)
        most = request.resources.num_workers if request.resources.min_workers else None
        with closing(Progress(request.epochs, request.verbose, request.title, most)) as progress:

            def on_event(event: Event) -> bool | None:
                if event["kind"] == "log":
                    show_output(event, bool(request.verbose))
                    output.append(tagged(event))
                elif event["kind"] == "gpus":
                    preflight.check_gpus_are_distinct(event["by_rank"])
                elif event["kind"] == "files":
                    delivery.empty(run.outbox)
                elif event["kind"] == "transport":
                    name = event["name"]
                    _LOG.info("Transport between workers: %s.", name, extra={"transport": name})
                elif event["kind"] == "progress":
                    progress.show(event)
                    self._step_seconds = progress.seconds
                    if request.on_progress:
                        request.on_progress(event)
                elif event["kind"] == "epoch":
                    return self._stops_after(event["epoch"], event["logs"])
                return None

            description = f"sparktf: training {self._blueprint.model.name} {request.title}".rstrip()
            try:
                arguments = QuickStart(job), self._resources, on_event, description, self._warm
                outcome = launch(self._spark, workspace, *arguments, key)[0]
            except BaseException:
                with suppress(StoreError):  # which must not hide the fit's own error
                    delivery.empty(run.outbox.briefly())
                raise
            finally:
                run.keep_log(output)
        delivery.empty(run.outbox)
        return outcome

    def _stops_after(self, epoch: int, logs: dict[str, Any]) -> bool:
        """Relaunched workers may end an epoch again."""
        if epoch not in self._verdicts and self._request.on_epoch:
            self._verdicts[epoch] = bool(self._request.on_epoch(epoch, logs))
        return self._verdicts[epoch]


def _layer_seeds(request: FitRequest) -> list[Any]:
    """A model's random layers go on from their state, as in Keras, or else follow the fit's seed.

    In a program without a seed of its own that state is arbitrary, and would undo a given `seed`.
    A front that fits one model again and again would repeat it.
    """
    is_arbitrary = request.seed is not None and not seeds.is_program_seeded()
    if is_arbitrary or request.wants_state or not is_a(request.model, "Model"):
        return []
    return seeds.states_of(request.model)


def _log_times(seconds: Mapping[str, float]) -> None:
    spent = ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
    _LOG.info("The fit took: %s.", spent, extra={"phases": seconds})


def _check_combination(request: FitRequest) -> None:
    if request.model is None:
        raise SparkTFError(
            "Set `model` to a compiled Keras model or to a function that builds one."
        )
    if request.config and is_a(request.model, "Model"):
        raise SparkTFError("`config` has no effect on a finished model. Make `model` a function.")
    if request.resources.least_workers > request.resources.num_workers:
        raise SparkTFError(
            f"min_workers={request.resources.min_workers} is above "
            f"num_workers={request.resources.num_workers}, the most that the fit may use. Lower "
            "min_workers, or raise num_workers."
        )
    if request.validation_split and request.validation_col:
        raise SparkTFError("Set validation_split or validation_col, not both.")
    if request.validation_data is not None and (request.validation_split or request.validation_col):
        raise SparkTFError("With validation_data, leave out validation_split and validation_col.")
    if request.class_weight and request.weight_col:
        raise SparkTFError(
            "Set class_weight or weight_col, not both. Multiply the class weights into the column."
        )
