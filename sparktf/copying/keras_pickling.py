"""Pickles Keras's objects with all that they hold.

Keras would pickle a layer, a loss or an optimizer as its config, and so drop the rest. Saved files
name the functions below.
"""

import threading
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import IO, Any

from sparktf.copying import keras_objects
from sparktf.copying.code_pickling import CodePickler, CodeUnpickler
from sparktf.model.keras_internals import is_of_keras

_COLLECTIONS = (OrderedDict, dict, list, set)
# What these hold has no meaning in another process, so they start empty there.
_MADE_ANEW: dict[type, Callable[[], Any]] = {
    type(threading.Lock()): lambda: threading.Lock(),
    type(threading.RLock()): lambda: threading.RLock(),
    threading.local: threading.local,
    weakref.WeakKeyDictionary: weakref.WeakKeyDictionary,
}


def is_keras_object(value: object) -> bool:
    """Tells whether `value` is one of Keras's objects, which are copied attribute by attribute."""
    kind: Any = type(value)
    is_ordinary = not issubclass(kind, type | tuple | Enum | BaseException | defaultdict)
    return is_ordinary and is_of_keras(kind) and hasattr(value, "__dict__")


class KerasPickler(CodePickler):
    def __init__(self, file: IO[bytes], whole_modules: bool) -> None:
        super().__init__(file, whole_modules)
        self._unfilled: list[Any] = []

    def dump(self, value: Any) -> None:
        """Pickles `value`, and then the attributes of functional models' nodes, in rounds.

        In one go, a deep model would exhaust the stack.
        """
        super().dump(value)
        while True:
            nodes, self._unfilled = self._unfilled, []
            super().dump([(each, keras_objects.attributes_of(each)) for each in nodes])
            if not nodes:
                return

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if is_keras_object(value):
            return self.by_attributes(value)
        if kind is weakref.ref:
            return _weak_reference, (value(),)
        if kind in _MADE_ANEW:
            return _MADE_ANEW[kind], ()
        return super().reducer_override(value)

    def by_attributes(self, value: Any) -> Any:
        kind = type(value)
        if keras_objects.is_node(value):
            self._unfilled.append(value)
            return _make_object, (kind, id(value))
        contents = None
        if base := _collection_type(kind):
            contents = list(base.items(value) if issubclass(base, dict) else value)
        arguments = kind, id(value), keras_objects.is_functional(kind)
        state = self.attributes_of(value), contents
        return _make_object, arguments, state, None, None, _fill_object

    def attributes_of(self, value: Any) -> dict[str, Any]:
        return keras_objects.attributes_of(value)


class KerasUnpickler(CodeUnpickler):
    def __init__(self, file: IO[bytes], own_classes: Mapping[str, type]) -> None:
        super().__init__(file, own_classes)
        self.copies = Copies()

    def load(self) -> Any:
        value = super().load()
        while nodes := super().load():
            for node, attributes in nodes:
                vars(node).update(attributes)
        self.copies.finish()
        return value

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(found, self.copies) if found is _make_object else found


class Copies:
    """The objects that unpickling has made, and the map from old addresses and keys to new ones.

    Keras keeps the addresses of objects and the keys of variables, and copies have others.
    """

    def __init__(self) -> None:
        self.new: list[Any] = []
        self.addresses: dict[int, int] = {}
        self.keys: dict[str, str] = {}

    def finish(self) -> None:
        while self.new:
            keras_objects.renumber(self.new.pop(), self.addresses, self.keys)


def _make_object(copies: Copies, kind: type, address: int, is_functional: bool = False) -> Any:
    if is_functional:
        keras_objects.make_functional(kind)
    base = _collection_type(kind)
    made = base.__new__(kind) if base else keras_objects.empty_object(kind)
    copies.new.append(made)
    copies.addresses[address] = id(made)
    return made


def _fill_object(made: Any, state: tuple[dict[str, Any], list[Any] | None]) -> None:
    """Gives a copy its attributes and its items.

    It bypasses `__setattr__` and `append`, by which Keras would track everything a second time.
    """
    attributes, contents = state
    vars(made).update(attributes)
    base = _collection_type(type(made))
    if base is None or contents is None:
        return
    if issubclass(base, dict):
        for key, value in contents:
            base.__setitem__(made, key, value)
    else:
        base.__init__(made, contents)


def _collection_type(kind: type) -> Any:
    return next((each for each in _COLLECTIONS if issubclass(kind, each)), None)


def _weak_reference(target: Any) -> Any:
    """Returns a weak reference to `target`. For None, it returns one that is dead already."""
    return weakref.ref(set() if target is None else target)
