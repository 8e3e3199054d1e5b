"""Ends the Spark actions that a user's function starts while the workers hold every slot."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import compat
from sparktf.errors import SparkTFError

_POLL_SECONDS = 0.5


@contextmanager
def ending_starved_jobs(spark: SparkSession, timeout: float, advice: str) -> Iterator[None]:
    """Spark Connect does not tell a client whether a job's tasks run."""
    context = compat.context_of(spark)
    if context is None:
        yield
        return
    tag, is_over, is_starved = f"sparktf-{uuid.uuid4().hex}", threading.Event(), threading.Event()
    tracker = context._jsc.sc().statusTracker()

    def watch() -> None:
        since, before = time.monotonic(), None
        while not is_over.wait(_POLL_SECONDS):
            done = _tasks_done_while_none_runs(tracker, tag)
            if done is None or done != before:
                since, before = time.monotonic(), done
            elif time.monotonic() - since > timeout:
                is_starved.set()
                context.cancelJobsWithTag(tag)

    context.addJobTag(tag)
    threading.Thread(target=watch, daemon=True, name="sparktf-starvation").start()
    try:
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
        context.removeJobTag(tag)


def _tasks_done_while_none_runs(tracker: Any, tag: str) -> int | None:
    """None if no job with this tag is waiting for a slot."""
    waiting = set(tracker.getJobIdsForTag(tag)) & set(tracker.getActiveJobIds())
    jobs = [each.get() for each in map(tracker.getJobInfo, waiting) if each.isDefined()]
    found = [tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds()]
    stages = [each.get() for each in found if each.isDefined()]
    if not stages or any(each.numActiveTasks() for each in stages):
        return None
    return sum(each.numCompletedTasks() for each in stages)
