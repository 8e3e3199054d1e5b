"""Goes through all that a fit needs of a cluster, in the order that a fit needs it."""

import socket
import time
import uuid
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from sparktf import _backend
from sparktf import _options as to
from sparktf._spark import compat, settings
from sparktf._spark.progress_bar import without_progress_bar
from sparktf._spark.tasks import SparkAction
from sparktf.check.report import Report
from sparktf.check.versions import installed_versions, listed
from sparktf.cluster import preflight, security
from sparktf.cluster.chatter import without_chatter
from sparktf.cluster.launcher import launch
from sparktf.cluster.protocol import Resources
from sparktf.errors import SparkTFError
from sparktf.ml.estimator import KerasEstimator
from sparktf.store.locating import resolve_store
from sparktf.store.workspace import Workspace, open_workspace

_SHOWN_CONFS = (
    *("spark.executor.cores", "spark.executor.memory", "spark.executor.memoryOverhead"),
    *("spark.task.cpus", "spark.task.resource.gpu.amount", "spark.dynamicAllocation.enabled"),
    *("spark.authenticate", "spark.network.crypto.enabled", "spark.speculation"),
    *(settings.TRANSPORT, settings.ALLOW_OPEN_PORT, settings.WARM_SECONDS, settings.CACHE_SIZE),
)
_STORE_SECONDS = 10
_MOST_TASKS = 64
_ROWS = 64


def check_cluster(spark: SparkSession, *, store: str | None = None, timeout: float = 120) -> bool:
    """Prints versions, store and slots, tries a tiny fit on two workers, and says what to change.

    The report holds no secret, so it can go into a bug report as it is.

    Args:
        spark: The session to check.
        store: As for `KerasEstimator`.
        timeout: The most seconds to wait for executors.

    Returns:
        Whether there is nothing to change.

    Example::

        sparktf.check_cluster(spark, store="s3a://bucket/sparktf")
    """
    if not hasattr(spark, "createDataFrame"):
        raise SparkTFError(f"check_cluster needs a SparkSession, not {type(spark).__name__}.")
    report = Report({})
    report.line("Driver", listed(installed_versions(_backend.libraries())))
    with report.trying("Spark"):
        compat.check_connect_version(spark)
        report = Report(compat.all_confs(spark))
        _describe_spark(spark, report)
    with without_progress_bar(spark):
        if report.is_clean:
            with report.trying("Store"):
                store = to.optional("store", to.path, store)
                _check_store_and_executors(spark, store, timeout, report)
        if report.is_clean:
            workers = _check_slots(spark, store, timeout, report)
            with report.trying("Fit"):
                _try_fit(spark, report, num_workers=workers, store=store, timeout=timeout)
    report.finish()
    return report.is_clean


def _describe_spark(spark: SparkSession, report: Report) -> None:
    context = compat.context_of(spark)
    kind = "Spark Connect" if context is None else f"master {context.master}".partition("://")[0]
    report.line("Spark", f"{spark.version}, {kind}")
    values = {
        key: "(hidden)" if settings.is_hidden(spark, key) else settings.text(spark, key)
        for key in _SHOWN_CONFS
    }
    shown = [f"{key}={value}" for key, value in values.items() if value is not None]
    report.line("Confs", ", ".join(shown) or "the defaults")


def _check_store_and_executors(
    spark: SparkSession, store: str | None, timeout: float, report: Report
) -> None:
    location = resolve_store(spark, store, min(timeout, _STORE_SECONDS))
    with open_workspace(location) as workspace:
        report.line("Store", f"{location}, which the driver can write")
        with report.trying("Executors"):
            _survey_executors(spark, workspace, timeout, report)


def _survey_executors(
    spark: SparkSession, workspace: Workspace, timeout: float, report: Report
) -> None:
    count = min(max(compat.slot_count(spark) or 0, 2), _MOST_TASKS)
    tasks = spark.range(0, count, 1, count)
    look = partial(_on_executor, workspace, _backend.libraries())
    survey = SparkAction(tasks, look, "sparktf: checking executors")
    try:
        if not survey.wait(timeout):
            raise SparkTFError(
                f"Spark has not run {count} small tasks in {timeout:g} s. See in Spark's UI "
                "whether the application has executors, or raise timeout."
            )
    finally:
        survey.cancel()
    own = installed_versions(_backend.libraries()).items()
    for host, versions in dict(survey.result()).items():
        others = listed(dict(each for each in versions.items() if each not in own))
        described = f"has {others}" if others else "has the driver's versions"
        report.line("Executors", f"{host} can write the store, and {described}")


def _on_executor(
    workspace: Workspace, libraries: Any, batches: Iterator[Any]
) -> tuple[str, dict[str, str]]:
    list(batches)  # Spark reuses a Python worker only if it read all of its input
    workspace.check_visible()
    (workspace.directory / f"check-{uuid.uuid4().hex}").write(b"")
    return socket.gethostname(), installed_versions(libraries)


def _check_slots(spark: SparkSession, store: str | None, timeout: float, report: Report) -> int:
    """Returns how many workers the fit can have."""
    with report.trying("Slots"):
        resources = security.with_transport(spark, Resources(2, timeout=timeout))
        preflight.check_cluster(spark, resources)
        with open_workspace(resolve_store(spark, store, timeout)) as workspace:
            arguments = attrgetter("rank"), resources, lambda event: None
            launch(spark, workspace, *arguments, "sparktf: checking slots")
        report.line("Slots", str(compat.slot_count(spark) or "2 or more"))
        return 2
    return 1


def _linear_model(config: object) -> Any:
    import keras

    line = keras.layers.Dense(1, kernel_initializer="zeros", dtype="float32", name="line")
    model = keras.Sequential([keras.Input((1,), name="x"), line], name="check")
    model.compile(keras.optimizers.SGD(0.5), "mse")
    return model


def _try_fit(spark: SparkSession, report: Report, **params: Any) -> None:
    with without_chatter():
        _backend.in_use()  # imports Keras
    rows = spark.range(0, _ROWS, 1, 2).selectExpr(f"id / {_ROWS} features", "id % 3 label")
    estimator = KerasEstimator(model=_linear_model, shuffle=False, seed=0, verbose=0, **params)
    began = time.monotonic()
    model = estimator.fit(rows)
    seconds = time.monotonic() - began

    alone, ids = _linear_model(None), np.arange(_ROWS, dtype="float32")[:, None]
    alone.fit(ids / _ROWS, ids % 3, shuffle=False, verbose=0)
    expected = np.ravel(alone.predict_on_batch(ids / _ROWS))
    if not np.allclose(
        np.ravel(model.keras_model.predict_on_batch(ids / _ROWS)), expected, atol=1e-3
    ):
        raise SparkTFError("The fit differs from that of Keras in one process. Report this.")
    workers = "two workers" if params["num_workers"] == 2 else "one worker"
    report.line("Fit", f"{workers} gave the model of Keras in one process, in {seconds:.0f} s")
    with report.trying("Transform"):
        scored = sorted(model.transform(rows).select("features", "prediction").collect())
        if not np.allclose([row.prediction for row in scored], expected, atol=1e-3):
            raise SparkTFError("The predictions differ from those of Keras. Report this.")
        report.line("Transform", "gave the predictions of Keras")
