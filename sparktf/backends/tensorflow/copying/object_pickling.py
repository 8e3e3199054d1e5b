"""Pickles Keras's and TensorFlow's objects with all that they hold.

Keras would pickle a layer, a loss or an optimizer as its config, and so drop the rest. The values
of variables stay outside the pickle. Saved files name the functions below.
"""

import threading
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from operator import attrgetter
from types import FunctionType
from typing import IO, Any

import tensorflow as tf

from sparktf.backends.tensorflow import object_internals as internals
from sparktf.backends.tensorflow.copying.code_pickling import CodePickler, CodeUnpickler, Reduced
from sparktf.backends.tensorflow.copying.donors import Donor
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
    """Whether it is copied attribute by attribute."""
    kind: Any = type(value)
    is_ordinary = not issubclass(kind, type | tuple | Enum | BaseException | defaultdict)
    return is_ordinary and is_of_keras(kind) and hasattr(value, "__dict__")


class ObjectPickler(CodePickler):
    def __init__(self, file: IO[bytes], whole_modules: bool, donors: Sequence[Donor] = ()) -> None:
        super().__init__(file, whole_modules)
        self._donors = {id(donor.original): donor for donor in donors}
        self._donated = {
            id(variable): (donor, at)
            for donor in donors
            for at, variable in enumerate(donor.variables)
        }
        self.values: list[tf.Tensor] = []  # of the variables; they share the variables' memory
        self._unfilled: list[Any] = []

    def dump(self, value: Any) -> None:
        """A functional model's nodes follow in rounds, or a deep one would exhaust the stack."""
        super().dump(value)
        while True:
            nodes, self._unfilled = self._unfilled, []
            super().dump([(each, internals.attributes_of(each)) for each in nodes])
            if not nodes:
                return

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, tf.Variable):
            return self._variable(value)
        if is_keras_object(value):
            return self._keras_object(value)
        if internals.is_tracking_proxy(kind):
            return kind, (value.__wrapped__,)
        if kind is FunctionType and (name := internals.public_name(value)):
            return attrgetter(name), (tf,)
        if issubclass(kind, tf.lookup.StaticHashTable | tf.lookup.experimental.MutableHashTable):
            is_static = issubclass(kind, tf.lookup.StaticHashTable)
            return _make_table, (is_static, *value.export(), internals.default_of(value))
        if kind is tf.lookup.StaticVocabularyTable:
            return _make_vocabulary_table, internals.vocabulary_table_parts(value)
        if kind is internals.TF_FUNCTION:
            return internals.without_traces(value)
        if issubclass(kind, tf.Tensor) and tf.is_symbolic_tensor(value):
            return type(None), ()  # left over from an earlier trace
        if issubclass(kind, tf.distribute.Strategy) or value is tf.distribute.get_strategy():
            return tf.distribute.get_strategy, ()
        if kind is weakref.ref:
            return _weak_reference, (value(),)
        if kind in _MADE_ANEW:
            return _MADE_ANEW[kind], ()
        return super().reducer_override(value)

    def _keras_object(self, value: Any) -> Any:
        kind = type(value)
        if internals.is_node(value):
            self._unfilled.append(value)
            return _make_object, (kind, id(value))
        contents = None
        if base := _collection_type(kind):
            contents = list(base.items(value) if issubclass(base, dict) else value)
        attributes, donor = internals.attributes_of(value), self._donors.get(id(value))
        state = donor.replaced_in(attributes) if donor else attributes, contents
        arguments = kind, id(value), internals.is_functional(kind)
        return _make_object, arguments, state, None, None, _fill_object

    def _variable(self, variable: tf.Variable) -> Reduced:
        if (inner := internals.cast_variable(variable)) is not None:
            return type(variable), (inner,)
        with tf.init_scope():
            self.values.append(variable.read_value())
        options = {"name": variable.name.rpartition(":")[0], "shape": variable.shape}
        options |= {name: getattr(variable, name) for name in ("trainable", "aggregation")}
        options["constraint"] = variable.constraint
        known_as = id(variable), internals.key_of(variable)
        donated = self._donated.get(id(variable))
        return _make_variable, (len(self.values) - 1, options, *known_as, donated)


class ObjectUnpickler(CodeUnpickler):
    def __init__(
        self, file: IO[bytes], value_at: Callable[[int], Any], own_classes: Mapping[str, type]
    ) -> None:
        """`value_at` gives the value of a variable by its number."""
        super().__init__(file, own_classes)
        self._copies = _Copies(value_at)

    def load(self) -> Any:
        value = super().load()
        while nodes := super().load():
            for node, attributes in nodes:
                vars(node).update(attributes)
        self._copies.finish()
        return value

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is _make_object or found is _make_variable:
            return partial(found, self._copies)
        return found


class _Copies:
    """Keras keeps the addresses of objects and the keys of variables, and copies have others."""

    def __init__(self, value_at: Callable[[int], Any]) -> None:
        self.value_at = value_at
        self.new: list[Any] = []
        self.addresses: dict[int, int] = {}
        self.keys: dict[str, str] = {}

    def finish(self) -> None:
        while self.new:
            internals.renumber(self.new.pop(), self.addresses, self.keys)


def _make_object(copies: _Copies, kind: type, address: int, is_functional: bool = False) -> Any:
    if is_functional:
        internals.make_functional(kind)
    base = _collection_type(kind)
    made = base.__new__(kind) if base else internals.empty_object(kind)
    copies.new.append(made)
    copies.addresses[address] = id(made)
    return made


def _fill_object(made: Any, state: tuple[dict[str, Any], list[Any] | None]) -> None:
    """Past `__setattr__` and `append`, by which Keras would track everything a second time."""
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


def _make_variable(
    copies: _Copies,
    number: int,
    options: dict[str, Any],
    address: int,
    key: str,
    donated: tuple[Any, int] | None,
) -> tf.Variable:
    with tf.init_scope():
        if donated is None:
            variable = tf.Variable(copies.value_at(number), **options)
        else:
            donor, position = donated
            variable = internals.own_variables(donor)[position]
            variable.assign(copies.value_at(number))
    copies.addresses[address] = id(variable)
    copies.keys[key] = internals.key_of(variable)
    return variable


def _make_table(is_static: bool, keys: tf.Tensor, values: tf.Tensor, default: tf.Tensor) -> Any:
    with tf.init_scope():
        if is_static:
            start = tf.lookup.KeyValueTensorInitializer(keys, values)
            return tf.lookup.StaticHashTable(start, default)
        table = tf.lookup.experimental.MutableHashTable(keys.dtype, values.dtype, default)
        table.insert(keys, values)
        return table


def _make_vocabulary_table(inner: Any, buckets: int, key_type: tf.DType) -> Any:
    with tf.init_scope():
        start = inner and tf.lookup.KeyValueTensorInitializer(*inner.export())
        return tf.lookup.StaticVocabularyTable(start, buckets, key_type)


def _weak_reference(target: Any) -> Any:
    """To what is gone, it is a reference to a new set, which is gone at once."""
    return weakref.ref(set() if target is None else target)
