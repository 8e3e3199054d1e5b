"""How often a launch may fail without getting any further."""

from collections import Counter

from sparktf.cluster.protocol import Resources

_PORT_RETRIES = 3


class Retries:
    def __init__(self, resources: Resources) -> None:
        errors = resources.max_retries if resources.retry_errors else 0
        self._allowed = {"lost": resources.max_retries, "port": _PORT_RETRIES, "error": errors}
        self._used: Counter[str] = Counter()

    def note_advance(self) -> None:
        self._used.clear()

    def take(self, cause: str) -> bool:
        """Uses up one retry for this cause, and returns whether one was left.

        A cause that is nobody's failure needs none.
        """
        if cause not in self._allowed:
            return True
        self._used[cause] += 1
        return self._used[cause] <= self._allowed[cause]
