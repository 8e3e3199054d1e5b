"""Runs Keras where neither the caller's scopes reach it nor its own changes reach the caller."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sparktf.backends.tensorflow import settings

Result = TypeVar("Result")

# A tuner's threads share one Keras model, which saving and tracing change for a moment.
lock = threading.RLock()


def in_own_thread(
    action: Callable[[], Result], is_legacy: bool, chosen: settings.Settings | None = None
) -> Result:
    """With the `chosen` settings, or else the caller's, who must not hold the lock.

    Keras keeps its scopes, its numbering of names and its default seed for each thread.
    """
    with lock:
        wanted = {**settings.of_this_process(is_legacy), **(chosen or {})}

    def run() -> Result:
        with lock, settings.in_force(wanted, is_legacy):
            return action()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()
