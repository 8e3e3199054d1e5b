"""Replaces an attribute for as long as a `with` block lasts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

Replacement = Callable[..., Any]
Patch = AbstractContextManager[None]


@contextmanager
def replacing(owner: object, name: str, replacement: Replacement) -> Iterator[None]:
    # getattr fails if upstream has dropped the name, where setattr alone would change nothing.
    getattr(owner, name)
    own = vars(owner).get(name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if own is None:  # it was inherited
            delattr(owner, name)
        else:
            setattr(owner, name, own)
