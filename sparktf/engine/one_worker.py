"""Gives the whole batch to one worker, where a step cannot be divided among several."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from sparktf.cluster.protocol import Resources
from sparktf.errors import SparkTFError
from sparktf.training.undividable import UndividableError

_LOG = logging.getLogger("sparktf")
_Result = TypeVar("_Result")


def on_one_worker_if_needed(run: Callable[[Resources], _Result], resources: Resources) -> _Result:
    """Calls `run`, and again with one worker if the step turns out not to be dividable.

    The workers tell before their first step, also those of a fit that starts with fewer.
    """
    try:
        return run(resources)
    except SparkTFError as error:
        reason = UndividableError.text_within(error)
        if reason is None:
            raise
    _LOG.warning("%s", reason)
    return run(replace(resources, num_workers=1, min_workers=resources.min_workers and 1))
