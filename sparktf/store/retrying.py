"""The one place that tries a store again."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from sparktf.store.failures import UnavailableError

_LOG = logging.getLogger("sparktf")
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 2.0
_QUIET_SECONDS = 5
_jitter = random.SystemRandom()  # the global generator belongs to the user's seed

_Result = TypeVar("_Result")


def patiently(call: Callable[[], _Result], seconds: float) -> _Result:
    """Repeats `call` while the store is unavailable, for `seconds` after its first failure."""
    pause, failing_since, has_warned = _FIRST_PAUSE_SECONDS, None, False
    while True:
        began = time.monotonic()
        try:
            return call()
        except UnavailableError as error:
            failing_since = failing_since or time.monotonic()
            # The last try must begin after the time is up, or it may just miss the store's return.
            if began - failing_since >= seconds or not seconds:
                raise UnavailableError(f"{error} It has been failing for {seconds:g} s.") from None
            if not has_warned and began - failing_since >= _QUIET_SECONDS:
                _LOG.warning("%s Trying again for up to %g s.", error, seconds)
                has_warned = True
        time.sleep(pause * _jitter.uniform(0.5, 1))
        pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
