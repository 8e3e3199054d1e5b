"""The driver's side of a launch: starts the workers, and relaunches them until they are done."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparktf import _pickling
from sparktf._spark import compat, settings
from sparktf._spark.tasks import SparkAction
from sparktf.cluster import allocation, preflight
from sparktf.cluster.keys import Key
from sparktf.cluster.protocol import Attempt, Event, Resources
from sparktf.cluster.retries import Retries
from sparktf.cluster.slot_wait import Queue, SlotWait
from sparktf.cluster.task import run_task
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.cluster.watcher import Ending, Watcher
from sparktf.cluster.worker import Worker
from sparktf.errors import SparkTFError
from sparktf.store.workspace import Workspace

_LOG = logging.getLogger("sparktf")
_launches = Queue()


def launch(
    spark: SparkSession,
    workspace: Workspace,
    job: Callable[[Worker], Any],
    resources: Resources,
    on_event: Callable[[Event], Any],
    description: str,
    warm: WarmPlan | None = None,
    key: Key | None = None,
) -> list[Any]:
    """Calls `job` in one new process for each worker and returns the results by rank.

    `on_event` gets the workers' output and the job's own events, in the calling thread. A caller
    that has more to check than results gives its own `key`.
    """
    if settings.is_off(spark, settings.SHARED_MEMORY):
        resources = replace(resources, share_memory=False)
    job_file = workspace.directory / f"job-{uuid.uuid4().hex}"
    key = key or Key.new()
    key.write(job_file, _pickling.dumps(job, "the job"))
    driver_path = compat.driver_path(spark)
    barrier, retries = preflight.uses_barrier(spark, resources), Retries(resources)
    count = allocation.tasks_to_ask_for(spark, resources.num_workers)
    with _in_queue(spark, resources) as wait:
        while True:
            preflight.wait_for_slots(spark, resources, barrier)
            attempt = Attempt(
                workspace, uuid.uuid4().hex, job_file, resources, driver_path, barrier
            )
            attempt.create()
            task = partial(run_task, attempt, key, warm)
            tasks = SparkAction(spark.range(0, count, 1, count), task, description, barrier)
            watcher = Watcher(spark, attempt, key, tasks, wait, on_event, warm)
            ending = watcher.run()
            if ending is None:
                return list(map(pickle.loads, watcher.results()))
            if watcher.has_advanced:
                retries.note_advance()
            if ending.cause == "no barriers":
                barrier = False
            elif ending.cause == "gave way":
                while not wait.may_return(time.monotonic()):
                    time.sleep(0.1)
            elif retries.take(ending.cause):
                _LOG.warning("%s\nRelaunching the workers.", ending.message)
            else:
                raise _final_error(ending, resources)


@contextmanager
def _in_queue(spark: SparkSession, resources: Resources) -> Iterator[SlotWait]:
    wait = SlotWait(_launches, resources, allocation.release_seconds(spark))
    _launches.join(wait)
    try:
        yield wait
    finally:
        _launches.leave(wait)


def _final_error(ending: Ending, resources: Resources) -> SparkTFError:
    if ending.cause != "lost" or not resources.max_retries:
        return SparkTFError(ending.message)
    return SparkTFError(
        f"{ending.message}\n\nGave up after max_retries={resources.max_retries}: the relaunched "
        "workers made no progress that they could save."
    )
