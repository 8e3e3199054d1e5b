"""Keeps Spark's console progress bar from drawing over sparktf's own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import compat

_CLEARING_SECONDS = 0.1


@contextmanager
def without_progress_bar(spark: SparkSession) -> Iterator[None]:
    """Hides Spark's console progress bar during the block, by telling it that jobs have ended.

    A running application cannot switch it off. But it rests for half a second after each job.
    """
    bar = _progress_bar(spark)
    if bar is None:
        yield
        return
    ended = threading.Event()

    def act_as_if_jobs_ended() -> None:
        with suppress(Exception):  # the JVM may be gone
            while not ended.wait(_CLEARING_SECONDS):
                bar.finishAll()

    threading.Thread(target=act_as_if_jobs_ended, daemon=True, name="sparktf-bar").start()
    try:
        yield
    finally:
        ended.set()


def _progress_bar(spark: SparkSession) -> Any:
    context = compat.context_of(spark)
    with suppress(Exception):  # there may be none, or the platform forbids this private call
        return None if context is None else context._jsc.sc().progressBar().get()
    return None
