"""An evaluation at the driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import keras

from sparktf import _backend
from sparktf._spark import settings
from sparktf.backends.quick_start import QuickStart
from sparktf.backends.trained import Trained
from sparktf.batches.reader import ReadingPlan
from sparktf.cluster import preflight, security
from sparktf.cluster.launcher import launch
from sparktf.cluster.output import show_output
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.cluster.worker import Worker
from sparktf.engine import windowing
from sparktf.engine.one_worker import on_one_worker_if_needed
from sparktf.engine.request import Request
from sparktf.engine.rows import Rows
from sparktf.engine.screening import screened
from sparktf.errors import SparkTFError
from sparktf.inference.passes import BatchFunction
from sparktf.model.keras_versions import is_compiled
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets, check_feed
from sparktf.store.locating import resolve_store
from sparktf.store.location import Location


class Evaluator(ABC):
    """A backend's side of an evaluation."""

    signature: Signature
    preload: str | None  # for a `WarmPlan`
    variables: tuple[tuple[str, str], ...]  # for the workers' environment

    @abstractmethod
    def to_screen_with(self, rows: Rows, request: Request) -> BatchFunction | None:
        """Gives `preprocess` if it is to be tried on all rows first."""

    @abstractmethod
    def job(
        self, targets: Targets, reading: Any, file: Location
    ) -> Callable[[Worker], dict[str, Any]]:
        """Returns the workers' job. It may write the model to `file`, for them to read."""


def evaluate(trained: Trained, rows: Rows, request: Request) -> dict[str, Any]:
    trained.check_backend()
    signature = trained.signature.bound_to(request.feature_cols)
    evaluator = _backend.module("driver.evaluation").evaluator_of(trained, signature, request)
    return evaluate_with(evaluator, rows, request)


def check_compiled(model: keras.Model) -> None:
    if not is_compiled(model):
        raise SparkTFError(
            "This model is not compiled, so it has no loss to evaluate. Compile its "
            "keras_model and wrap that with KerasModel(model=...)."
        )


def evaluate_with(evaluator: Evaluator, rows: Rows, request: Request) -> dict[str, Any]:
    """Stages the rows, evaluates the model on them, and returns the logs.

    It uses as many of the requested workers as the cluster has, since the result is the same.
    """
    signature = evaluator.signature
    spark = rows.spark
    if signature.label_maker:
        request = replace(request, label_cols=[])
    types = rows.types(request.selection)
    windowing.check(request, types)
    windowing.check_inputs(signature, request)
    for feed in signature.features:
        feed.check_types(types)
    resources = security.with_transport(spark, preflight.within_reach(spark, request.resources))
    resources = replace(resources, variables=evaluator.variables)
    preflight.check_cluster(spark, resources)
    store = resolve_store(spark, request.store, resources.timeout)
    warm = WarmPlan.of(spark, resources, evaluator.preload)
    data = rows.prepare(request.selection, store, warm)
    data = windowing.examples(data, request, has_preprocess=signature.input_form == "columns")
    for feed in signature.features:
        check_feed(feed, data)
    targets = windowing.targets(signature, request, data)
    data = screened(spark, data, evaluator.to_screen_with(rows, request), request)
    cache_bytes = settings.cache_bytes(spark)
    reading = ReadingPlan.of(
        data,
        windowing.layout(signature, targets, data, request, cache_bytes),
        cache_bytes,
        batch_size=request.batch_size,
        workers=resources.least_workers,
        shuffle=False,
        seed=0,
    )
    with rows.workspace(store).section() as workspace:
        read = rows.reading(reading.for_evaluation())
        job = QuickStart(evaluator.job(targets, read, workspace.directory / "code"))
        show = partial(show_output, verbose=bool(request.verbose))

        def run(workers: Resources) -> dict[str, Any]:
            return launch(spark, workspace, job, workers, show, "sparktf: evaluating", warm)[0]

        logs = on_one_worker_if_needed(run, resources)
    return dict(sorted(logs.items(), key=lambda item: item[0] != "loss"))
