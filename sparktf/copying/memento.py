"""Remembers what Python objects hold, to put that back or to tell whether it has changed."""

import copy
import functools
import warnings
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from sparktf.copying import generators
from sparktf.copying.keras_objects import (
    is_tracking_collection,
    is_tracking_proxy,
    tracked_contents,
)
from sparktf.model.keras_internals import is_of_keras
from sparktf.model.users_code import closed_over_values, is_users, namespaces_read_by

_PLAIN = (str, bytes, int, float, bool, type(None))
_COLLECTIONS = (OrderedDict, dict, list, set, deque)
_ABSENT = object()
_MOST_BYTES = 16 << 20


def objects_within(root: object, stop_at: Iterable[Any] = ()) -> Iterator[Any]:
    """Yields `root` and all that it holds, at any depth.

    It looks into collections, Keras's objects, and the user's objects and code. An object's
    attributes come as its `__dict__`. Other libraries' objects are not entered.
    """
    seen, pending = {id(each): each for each in stop_at}, [root]
    while pending:
        value = pending.pop()
        if type(value) in _PLAIN or id(value) in seen:
            continue
        seen[id(value)] = value  # kept alive, so that no other object gets its id
        yield value
        pending += reversed(list(_held_by(value)))


def _held_by(value: Any) -> Iterable[Any]:
    kind: Any = type(value)
    if is_tracking_proxy(kind):
        return [value.__wrapped__]
    if issubclass(kind, dict):
        return dict.values(value)
    if is_tracking_collection(kind):
        return tracked_contents(value)
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return value
    if kind is FunctionType:
        return _held_by_function(value)
    if kind is MethodType:
        return value.__func__, value.__self__
    if kind is partial:
        return value.func, value.args, value.keywords
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    if kind is property:
        return value.fget, value.fset
    if derives_from(kind, "tensorflow", "Function") and hasattr(kind, "python_function"):
        return [value.python_function]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__] if is_users(value) else []
    is_module = any(derives_from(kind, each, "Module") for each in ("tensorflow", "torch"))
    is_entered = is_of_keras(kind) or is_users(kind) or is_module or kind is SimpleNamespace
    if is_entered and hasattr(value, "__dict__"):
        return vars(value), kind
    return []


@functools.lru_cache(4096)
def derives_from(kind: Any, library: str, name: str) -> bool:
    """Tells whether a class derives from a library's class of this name.

    It goes by the name, since that library may not be installed.
    """
    bases = (each for each in kind.__mro__ if each.__name__ == name)
    return any(each.__module__.partition(".")[0] == library for each in bases)


def _held_by_function(function: FunctionType) -> list[Any]:
    held = [*closed_over_values(function), function.__defaults__, function.__kwdefaults__]
    if is_users(function):
        for namespace, names in namespaces_read_by(function):
            held += [namespace[name] for name in names]
    return held


class Memento:
    """A record of what an object holds at any depth, to restore it or to notice a change.

    It notes which objects each collection holds, and copies only NumPy arrays of up to 16 MiB.
    """

    def __init__(self, root: object, stop_at: Iterable[Any] = ()) -> None:
        self.objects = list(objects_within(root, stop_at))
        self._generators = [
            (each, generators.state_of(each))
            for each in filter(generators.is_generator, self.objects)
        ]
        self._arrays = [(each, each.copy()) for each in self.objects if _is_small_array(each)]
        self._iterators = {
            id(each): self._copy_of(each) for each in self.objects if _is_stock_iterator(each)
        }
        self._collections: list[tuple[Any, Any, list[Any]]] = []
        self._named: list[tuple[Any, str, Any]] = []  # globals or a class, a name and its value
        for value in self.objects:
            if kind := next((each for each in _COLLECTIONS if issubclass(type(value), each)), None):
                self._collections.append((kind, value, _contents(kind, value)))
            elif type(value) is FunctionType and is_users(value):
                for namespace, names in namespaces_read_by(value):
                    self._named += [(namespace, name, namespace[name]) for name in names]
            elif issubclass(type(value), type) and is_users(value):
                self._named += [(value, *item) for item in vars(value).items()]

    def is_current(self) -> bool:
        are_bound = all(_is_bound(*each) for each in self._named)
        are_equal = all(array.tobytes() == values.tobytes() for array, values in self._arrays)
        return are_bound and are_equal and all(_holds(*each) for each in self._collections)

    def restore(self) -> None:
        """Puts back what the collections, arrays, globals, class attributes and generators held.

        It bypasses the methods of subclasses, by which Keras tracks what a collection gains.
        """
        for array, values in self._arrays:
            array[...] = values
        for generator, state in self._generators:
            generators.set_state(generator, state)
        for owner, name, value in self._named:
            if not _is_bound(owner, name, value):
                (setattr if isinstance(owner, type) else dict.__setitem__)(owner, name, value)
        rewound = {at: self._copy_of(each) for at, each in self._iterators.items()}
        for kind, collection, contents in self._collections:
            contents = [rewound.get(id(each), each) for each in contents] if rewound else contents
            if _holds(kind, collection, contents):
                continue
            kind.clear(collection)
            if issubclass(kind, dict):
                for key, value in zip(contents[::2], contents[1::2], strict=True):
                    kind.__setitem__(collection, key, value)
            elif kind is set:
                set.update(collection, contents)
            else:
                kind.extend(collection, contents)

    def _copy_of(self, iterator: Any) -> Any:
        """Copies an iterator with its position, which cannot be set back. Shares what it yields."""
        shared = {id(each): each for each in self.objects if not _is_stock_iterator(each)}
        with warnings.catch_warnings(), suppress(Exception):
            warnings.simplefilter("ignore", DeprecationWarning)
            return copy.deepcopy(iterator, shared)
        return iterator


def _is_small_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.flags.writeable and value.nbytes <= _MOST_BYTES


def _is_stock_iterator(value: object) -> bool:
    return type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator)


def _is_bound(owner: Any, name: str, value: Any) -> bool:
    return (vars(owner) if isinstance(owner, type) else owner).get(name, _ABSENT) is value


def _contents(kind: Any, collection: Any) -> list[Any]:
    if issubclass(kind, dict):
        return [each for item in kind.items(collection) for each in item]
    return list(kind.__iter__(collection))


def _holds(kind: Any, collection: Any, contents: list[Any]) -> bool:
    return list(map(id, _contents(kind, collection))) == list(map(id, contents))
