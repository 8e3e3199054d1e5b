"""A fit at the driver: stage, plan, launch, and collect the trained model."""

import io
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sparktf._spark.progress_bar import without_progress_bar
from sparktf.backends.quick_start import QuickStart
from sparktf.backends.trained import Trained
from sparktf.cluster import allocation, preflight, security
from sparktf.cluster.keys import Key
from sparktf.cluster.launcher import launch
from sparktf.cluster.protocol import Event, Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.copying.state import ModelState
from sparktf.engine import row_order
from sparktf.engine.blueprint import FitJob
from sparktf.engine.listener import Listener
from sparktf.engine.one_worker import on_one_worker_if_needed
from sparktf.engine.planning import FitPlanner
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run, open_run
from sparktf.engine.timings import TimeBreakdown
from sparktf.errors import SparkTFError
from sparktf.model.saved import files
from sparktf.staging.tables import Prepared
from sparktf.store.failures import StoreError
from sparktf.store.locating import resolve_store
from sparktf.store.location import Location
from sparktf.store.workspace import Workspace
from sparktf.training.outbox import Delivery
from sparktf.training.outcome import FitOutcome


@dataclass(frozen=True)
class FitResult:
    trained: Trained
    history: dict[str, list[Any]]
    timings: dict[str, float]
    state: ModelState | None = None


class Fit:
    def __init__(self, rows: Rows, request: FitRequest) -> None:
        """Checks the request and the cluster, as far as it can without reading a row."""
        self._began = time.monotonic()
        self._planner = FitPlanner(rows, request)
        self._rows, self._request, self._spark = rows, self._planner.request, rows.spark
        self._blueprint = self._planner.blueprint
        resources = replace(request.resources, variables=self._blueprint.variables)
        self._warm = WarmPlan.of(self._spark, resources, self._blueprint.preload)
        self._resources = security.with_transport(self._spark, resources)
        preflight.check_cluster(self._spark, self._resources)

    def run(self) -> FitResult:
        request, backup = self._request, self._planner.backup
        store = resolve_store(self._spark, request.store, request.resources.timeout)
        run_id = request.run_id or (backup.run_id() if backup else None)
        with (
            self._rows.workspace(store).section() as workspace,
            open_run(workspace, run_id, request.resumable) as run,
        ):
            began = time.monotonic()
            data = row_order.restored(self._stage(store), run, request, self._spark, workspace)
            staged = time.monotonic()
            job = self._planner.plan(data, workspace, run)
            slots = allocation.slots_within_reach(self._spark)
            with row_order.kept_for_a_resume(data, run, request):
                train = partial(self._train, job, workspace, run)
                outcome, starts = on_one_worker_if_needed(train, self._resources)
            ended = time.monotonic()
            trained = self._collect(outcome)
            state = ModelState(outcome.state.read()) if outcome.state else None
        if backup and not request.run_id:
            backup.finish(run.directory)
        staging, finish = staged - began, outcome.saving_seconds + time.monotonic() - ended
        rest = time.monotonic() - self._began - staging - finish
        breakdown = TimeBreakdown.of(starts, request.batch_size, staging, rest, finish)
        replace(breakdown, slots=slots).report(bool(request.verbose), request.title)
        return FitResult(trained, outcome.history, dict(breakdown.seconds), state)

    def _collect(self, outcome: FitOutcome) -> Trained:
        trained, packed = self._blueprint.trained(), outcome.model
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

    def _train(
        self, job: FitJob, workspace: Workspace, run: Run, resources: Resources
    ) -> tuple[FitOutcome, list[Event]]:
        try:
            return self._launch(job, workspace, run, resources)
        except SparkTFError as error:
            other = self._blueprint.job_after(error, job, workspace)
            if other is None:
                raise
        return self._launch(other, workspace, run, resources)

    def _launch(
        self, job: FitJob, workspace: Workspace, run: Run, resources: Resources
    ) -> tuple[FitOutcome, list[Event]]:
        """Returns the outcome, and the last report of each start of the workers."""
        spark, request = self._spark, self._request
        key = Key.new()
        delivery = Delivery(self._planner.files, key, run.is_resumed and run.other_owner is None)
        description = f"sparktf: training {self._blueprint.model.name} {request.title}".rstrip()
        with without_progress_bar(spark) if request.verbose else nullcontext():
            listener = Listener(spark, request, delivery, run.outbox)
            arguments = QuickStart(job), resources, listener, description, self._warm, key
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
        return outcome, listener.starts
