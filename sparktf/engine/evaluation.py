"""An evaluation at the driver."""

from dataclasses import replace
from functools import partial
from typing import Any

import keras

from sparktf._spark import settings
from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.copying import user_code
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.patches.checks import check_keras_and_tensorflow
from sparktf.backends.tensorflow.proof.expectation import Expectation
from sparktf.backends.tensorflow.saved.saved_preprocess import SavedPreprocess
from sparktf.backends.tensorflow.saved.trained_model import TrainedModel
from sparktf.backends.tensorflow.signature import own_methods
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.worker.jobs import EvaluateJob
from sparktf.backends.tensorflow.worker.startup import PRELOAD, QuickStart
from sparktf.batches.reader import ReadingPlan
from sparktf.cluster import preflight, security
from sparktf.cluster.launcher import launch
from sparktf.cluster.output import show_output
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.engine import windowing
from sparktf.engine.one_worker import on_one_worker_if_needed
from sparktf.engine.request import Request
from sparktf.engine.rows import Rows
from sparktf.engine.screening import screened
from sparktf.errors import SparkTFError
from sparktf.model.keras_versions import is_compiled
from sparktf.model.libraries import switches
from sparktf.model.saved import files
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import check_feed
from sparktf.store.locating import resolve_store


def evaluate(trained: TrainedModel, rows: Rows, request: Request) -> dict[str, Any]:
    gpus.hide_from_driver()
    given = trained.to_train_on(optimizer_state=False)
    source, model = ModelSource.with_model(given, {})
    if not is_compiled(model):
        raise SparkTFError(
            "This model is not compiled, so it has no loss to evaluate. Compile its "
            "keras_model and wrap that with KerasModel(model=...)."
        )
    # The settings that it was trained with are part of `transform`'s graph too.
    source = replace(source, driver_settings=trained.notes.settings or source.driver_settings)
    signature = trained.signature.bound_to(request.feature_cols)
    preprocess = (
        SavedPreprocess(trained.packed(files.PREPROCESS)) if trained.has_preprocess else None
    )
    return evaluate_source(
        source, given if source.snapshot else model, signature, preprocess, rows, request
    )


def evaluate_source(
    source: ModelSource,
    model: keras.Model,
    signature: Signature,
    preprocess: SavedPreprocess | None,
    rows: Rows,
    request: Request,
) -> dict[str, Any]:
    """On as many of the requested workers as the cluster has, since the result is the same.

    `model` is the one that `source` has a snapshot of, or one that it has built.
    """
    spark = rows.spark
    if signature.label_maker:
        request = replace(request, label_cols=[])
    types = rows.types(request.selection)
    windowing.check(request, types)
    windowing.check_inputs(signature, request)
    for feed in signature.features:
        feed.check_types(types)
    check_keras_and_tensorflow()
    resources = security.with_transport(spark, preflight.within_reach(spark, request.resources))
    resources = replace(resources, variables=switches())
    preflight.check_cluster(spark, resources)
    store = resolve_store(spark, request.store, resources.timeout)
    warm = WarmPlan.of(spark, resources, PRELOAD)
    data = rows.prepare(request.selection, store, warm)
    data = windowing.examples(data, request, has_preprocess=preprocess is not None)
    for feed in signature.features:
        check_feed(feed, data)
    targets = windowing.targets(signature, request, data)
    data = screened(spark, data, signature, preprocess, request)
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
    batches = BatchSpecs.of(model, signature, preprocess, targets)
    own_methods.check_override(model, "evaluate", batches.specs["test_step"])
    expected = Expectation.of(model, batches.only("test_step"), chosen=source.driver_settings)
    with rows.workspace(store).section() as workspace:
        code = user_code.PackedCode(source, model).send(workspace.directory / "code", adapted=None)
        read = rows.reading(reading.for_evaluation())
        job = QuickStart(EvaluateJob(code, preprocess, signature, targets, read, expected, batches))
        show = partial(show_output, verbose=bool(request.verbose))

        def run(workers: Resources) -> dict[str, Any]:
            return launch(spark, workspace, job, workers, show, "sparktf: evaluating", warm)[0]

        logs = on_one_worker_if_needed(run, resources)
    return dict(sorted(logs.items(), key=lambda item: item[0] != "loss"))
