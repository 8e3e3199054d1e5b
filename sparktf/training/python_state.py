"""What a model keeps in Python and not in variables, such as a counter or a NumPy generator.

A step that runs as Python, on PyTorch or with `run_eagerly`, may change that, and so may callbacks.
"""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import keras
import numpy as np

from sparktf.copying import generators
from sparktf.copying.memento import Memento, derives_from, objects_within
from sparktf.model.keras_internals import is_of_keras
from sparktf.model.libraries import is_a
from sparktf.model.state_access import is_variable
from sparktf.model.users_code import is_users
from sparktf.training.plain_data import is_plain

_SET_BY_KERAS = ("built", "training", "stop_training", "stop_evaluating", "stop_predicting")


class PythonState:
    """The numbers, flags and texts in a model's attributes, and its generators, for checkpoints."""

    def __init__(self, model: keras.Model) -> None:
        self._owners: dict[str, Any] = {}
        counts = Counter[str]()
        for each in objects_within(model):
            if generators.is_generator(each) or _is_users_object(each) or is_a(each, "Layer"):
                kind = type(each).__name__
                self._owners[f"{kind} {counts[kind]}"] = each
                counts[kind] += 1
        self._as_given = {name: _scalars(each) for name, each in self._owners.items()}

    def changes(self) -> dict[str, Any]:
        """Returns, as plain data, the generators' states and the attributes that have changed."""
        found = {}
        for name, owner in self._owners.items():
            given = self._as_given[name]
            if generators.is_generator(owner):
                found[name] = generators.state_of(owner)
            elif changed := {k: x for k, x in _scalars(owner).items() if x is not given.get(k)}:
                found[name] = changed
        return found

    def restore(self, changes: dict[str, Any]) -> None:
        for name in changes.keys() & self._owners.keys():
            owner = self._owners[name]
            if generators.is_generator(owner):
                generators.set_state(owner, changes[name])
            else:
                vars(owner).update(changes[name])


@contextmanager
def left_as_it_was(model: keras.Model) -> Iterator[None]:
    """Undoes afterwards what a trial step does to the user's objects and the global generators.

    An object that gets new variables or layers stays as the trial leaves it, since it is now built.
    """
    known = list(objects_within(model))
    parts = [each for each in known if _is_part(each)]
    mementos = [
        (owner, Memento(owner, stop_at=[each for each in parts if each is not owner]))
        for owner in known
        if _is_users_object(owner) or (type(owner) is FunctionType and is_users(owner))
    ]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for owner, memento in mementos:
            held = objects_within(owner, stop_at=[each for each in parts if each is not owner])
            if not any(_is_part(each) for each in held if each is not owner):
                memento.restore()


def _is_part(value: object) -> bool:
    kind: Any = type(value)
    is_of_torch = derives_from(kind, "torch", "Module") or derives_from(kind, "torch", "Parameter")
    is_collection = issubclass(kind, list | dict | set)
    return is_of_torch or is_variable(value) or (is_of_keras(kind) and not is_collection)


def _is_users_object(value: object) -> bool:
    return is_users(type(value)) and isinstance(getattr(value, "__dict__", None), dict)


def _scalars(owner: object) -> dict[str, Any]:
    return {
        name: value
        for name, value in getattr(owner, "__dict__", {}).items()
        if name not in _SET_BY_KERAS and np.isscalar(value) and is_plain(value)
    }
