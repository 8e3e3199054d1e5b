"""Lets a copy of a model be of the user's own classes, for as long as those are unchanged."""

from collections.abc import Mapping
from typing import Any

from sparktf.copying.memento import Memento, derives_from


class OwnClasses:
    """This process's classes that a snapshot has copies of."""

    def __init__(self, classes: Mapping[str, type] | None = None) -> None:
        self._known = {token: (kind, Memento(kind)) for token, kind in (classes or {}).items()}

    def unchanged(self) -> dict[str, type]:
        """Returns the classes that can stand in for their copies, by token.

        A class cannot once something that its code names has changed, nor if its code names a
        variable, of which the snapshot has its own.
        """
        return {
            token: kind
            for token, (kind, memento) in self._known.items()
            if memento.is_current() and not any(map(_is_variable, memento.objects))
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as empty, since the classes mean nothing to another process."""
        return OwnClasses, ()


def _is_variable(value: object) -> bool:
    kind: Any = type(value)
    return derives_from(kind, "tensorflow", "Variable") or derives_from(kind, "torch", "Parameter")
