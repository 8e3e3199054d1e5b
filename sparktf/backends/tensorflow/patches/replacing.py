"""Replaces an attribute for as long as a `with` block lasts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from sparktf.model.libraries import is_legacy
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


def replacing_in_step(owner: object, name: str, replacement: Replacement) -> Patch:
    """Returns a patch like `replacing`, for a step that AutoGraph may convert.

    On a class, the replacement gets `self`, whatever kind of callable it is.
    """

    def function(*arguments: Any, **named: Any) -> Any:
        return replacement(*arguments, **named)

    # AutoGraph would convert it with its caller. `do_not_convert` would reach all that it calls.
    vars(function)["autograph_info__"] = None
    if name == "__call__":  # for a callable object, AutoGraph goes by the module alone
        function.__module__ = tf.__name__
    return replacing(owner, name, function)


def as_in_fit(owner: object, method: Replacement) -> Replacement:
    """Returns a method as the `fit` of its owner's library would trace it.

    tf_keras traces the user's methods with AutoGraph, and Keras 3 without.
    """
    return with_autograph(method) if is_legacy(owner) else method


def with_autograph(function: Replacement) -> Replacement:
    autograph = tf.__internal__.autograph

    def converted(*arguments: Any, **named: Any) -> Any:
        if tf.executing_eagerly():
            return function(*arguments, **named)
        present = autograph.control_status_ctx()
        enabled = type(present)(type(present.status).ENABLED)
        # Given a decorated function, it would change that for good.
        return autograph.tf_convert(partial(function), enabled)(*arguments, **named)

    return converted


@contextmanager
def together(patches: Iterable[Patch]) -> Iterator[None]:
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield
