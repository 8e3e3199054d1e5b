"""Undoes what a trial step does to the user's own Python objects."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import keras

from sparktf.copying import generators
from sparktf.copying.memento import Memento, derives_from, objects_within
from sparktf.model.keras_internals import is_of_keras
from sparktf.model.state_access import is_variable
from sparktf.model.users_code import is_users


@contextmanager
def left_as_it_was(model: keras.Model) -> Iterator[None]:
    """Undoes afterwards what a trial step does to the user's objects and the global generators.

    An object that gets new variables or layers stays as the trial leaves it, since it is now built.
    """
    known = list(objects_within(model))
    parts = list(filter(_is_own_unit, known))
    noted = []
    for owner in known:
        if is_users(type(owner)) or (type(owner) is FunctionType and is_users(owner)):
            others = [each for each in parts if each is not owner]
            noted.append((owner, others, Memento(owner, stop_at=others)))
    try:
        with generators.restoring_globals():
            yield
    finally:
        for owner, others, memento in noted:
            held = objects_within(owner, stop_at=others)
            if not any(_is_own_unit(each) for each in held if each is not owner):
                memento.restore()


def _is_own_unit(value: object) -> bool:
    """Tells a variable, or an object of Keras or PyTorch, from the plain state of its holder."""
    kind: Any = type(value)
    is_of_torch = derives_from(kind, "torch", "Module") or derives_from(kind, "torch", "Parameter")
    is_collection = issubclass(kind, list | dict | set)
    return is_of_torch or is_variable(value) or (is_of_keras(kind) and not is_collection)
