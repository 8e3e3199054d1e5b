"""Ends the Spark actions that a user's function starts while the workers hold every slot."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import compat
from sparktf.errors import SparkTFError

_POLL_SECONDS = 0.5
# Tells how many tasks the jobs have done that wait for a slot. None if no job is waiting.
_TasksDone = Callable[[], int | None]


@contextmanager
def ending_starved_jobs(spark: SparkSession, timeout: float, advice: str) -> Iterator[None]:
    """Cancels this thread's jobs, and raises, if for `timeout` seconds none of their tasks runs."""
    tag, is_over, is_starved = f"sparktf-{uuid.uuid4().hex}", threading.Event(), threading.Event()

    def watch(tasks_done: _TasksDone) -> None:
        since, before = time.monotonic(), None
        while not is_over.wait(_POLL_SECONDS):
            done = tasks_done()
            if done is None or done != before:
                since, before = time.monotonic(), done
            elif time.monotonic() - since > timeout:
                is_starved.set()
                compat.cancel_tagged(spark, tag)

    tagging = _tagging_classic_jobs if compat.context_of(spark) else _tagging_connect_jobs
    try:
        with tagging(spark, tag) as done:
            threading.Thread(None, watch, "sparktf-starvation", [done], daemon=True).start()
            yield
    except Exception:
        if is_starved.is_set():
            raise SparkTFError(
                f"A Spark action has had no task slot for timeout={timeout:g} s, since the workers "
                f"hold them while they wait. {advice}"
            ) from None
        raise
    finally:
        is_over.set()


@contextmanager
def _tagging_classic_jobs(spark: SparkSession, tag: str) -> Iterator[_TasksDone]:
    context = spark.sparkContext
    context.addJobTag(tag)
    try:
        yield partial(_tasks_done_while_none_runs, context._jsc.sc().statusTracker(), tag)
    finally:
        context.removeJobTag(tag)


@contextmanager
def _tagging_connect_jobs(spark: SparkSession, tag: str) -> Iterator[_TasksDone]:
    """Tags this thread's Spark Connect jobs, and yields a function that tells their progress.

    The server reports an action's progress to the thread that waits for it.
    """
    waiting: dict[str | None, int] = {}

    def note(stages: Any, inflight_tasks: int, operation_id: str | None, done: bool) -> None:
        newest = max(stages or (), key=lambda stage: stage.stage_id, default=None)
        if tag in spark.getTags() and newest and not (newest.done or inflight_tasks or done):
            waiting[operation_id] = sum(stage.num_completed_tasks for stage in stages)
        else:
            waiting.pop(operation_id, None)

    handler: Any = note
    spark.addTag(tag)
    spark.registerProgressHandler(handler)
    try:
        yield lambda: sum(waiting.copy().values()) if waiting else None
    finally:
        spark.removeProgressHandler(handler)
        spark.removeTag(tag)


def _tasks_done_while_none_runs(tracker: Any, tag: str) -> int | None:
    waiting = set(tracker.getJobIdsForTag(tag)) & set(tracker.getActiveJobIds())
    jobs = [each.get() for each in map(tracker.getJobInfo, waiting) if each.isDefined()]
    found = [tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds()]
    stages = [each.get() for each in found if each.isDefined()]
    if not stages or any(each.numActiveTasks() for each in stages):
        return None
    return sum(each.numCompletedTasks() for each in stages)
