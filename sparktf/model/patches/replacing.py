"""Replaces an attribute for as long as a `with` block lasts."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sparktf.model.private_names import unsupported

Replacement = Callable[..., Any]
Patch = AbstractContextManager[None]


@contextmanager
def replacing(owner: object, name: str, replacement: Replacement) -> Iterator[None]:
    if not hasattr(owner, name):  # setattr would succeed, and change nothing
        raise unsupported(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}", "is gone")
    own = vars(owner).get(name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if own is None:  # it was inherited
            delattr(owner, name)
        else:
            setattr(owner, name, own)
