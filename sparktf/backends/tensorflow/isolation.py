"""Runs Keras where neither the caller's scopes reach it nor its own changes reach the caller."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sparktf.backends.tensorflow import settings
from sparktf.model.locking import lock

Result = TypeVar("Result")


def in_own_thread(
    action: Callable[[], Result], is_legacy: bool, chosen: settings.Settings | None = None
) -> Result:
    """Runs `action` in a new thread, under the lock, and returns its result.

    It has the `chosen` settings, or else those of the caller, who must not hold the lock. Keras
    keeps its scopes, its numbering of names and its default seed for each thread.
    """
    with lock:
        wanted = {**settings.of_this_process(is_legacy), **(chosen or {})}

    def run() -> Result:
        with lock, settings.in_force(wanted, is_legacy):
            return action()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()
