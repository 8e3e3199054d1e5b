"""Pickles TensorFlow's objects within Keras's.

The values of variables stay outside the pickle. Saved files name the functions below.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from types import FunctionType
from typing import IO, Any

import tensorflow as tf

from sparktf.backends.tensorflow import object_internals as internals
from sparktf.backends.tensorflow.copying.donors import Donor
from sparktf.copying import keras_objects
from sparktf.copying.code_pickling import Reduced
from sparktf.copying.keras_pickling import Copies, KerasPickler, KerasUnpickler, is_keras_object


class ObjectPickler(KerasPickler):
    def __init__(self, file: IO[bytes], whole_modules: bool, donors: Sequence[Donor] = ()) -> None:
        super().__init__(file, whole_modules)
        self._donors = {id(donor.original): donor for donor in donors}
        self._donated = {
            id(variable): (donor, at)
            for donor in donors
            for at, variable in enumerate(donor.variables)
        }
        self.values: list[tf.Tensor] = []  # of the variables; they share the variables' memory

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, tf.Variable):
            return self._variable(value)
        if is_keras_object(value):
            return self.by_attributes(value)
        if keras_objects.is_tracking_proxy(kind):
            return kind, (value.__wrapped__,)
        if kind is FunctionType and (name := internals.public_name(value)):
            return attrgetter(name), (tf,)
        if issubclass(kind, tf.lookup.StaticHashTable | tf.lookup.experimental.MutableHashTable):
            is_static = issubclass(kind, tf.lookup.StaticHashTable)
            return _make_table, (is_static, *value.export(), internals.default_of(value))
        if kind is tf.lookup.StaticVocabularyTable:
            return _make_vocabulary_table, internals.vocabulary_table_parts(value)
        if issubclass(kind, tf.saved_model.experimental.TrackableResource):
            return _make_resource, (kind, internals.attributes_of_resource(value))
        if kind is internals.TF_FUNCTION:
            return internals.without_traces(value)
        if issubclass(kind, tf.Tensor) and tf.is_symbolic_tensor(value):
            return type(None), ()  # left over from an earlier trace
        if issubclass(kind, tf.distribute.Strategy) or value is tf.distribute.get_strategy():
            return tf.distribute.get_strategy, ()
        return super().reducer_override(value)

    def attributes_of(self, value: Any) -> dict[str, Any]:
        attributes, donor = super().attributes_of(value), self._donors.get(id(value))
        return donor.replaced_in(attributes) if donor else attributes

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


class ObjectUnpickler(KerasUnpickler):
    def __init__(
        self, file: IO[bytes], value_at: Callable[[int], Any], own_classes: Mapping[str, type]
    ) -> None:
        """`value_at` gives the value of a variable by its number."""
        super().__init__(file, own_classes)
        self._value_at = value_at

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(found, self.copies, self._value_at) if found is _make_variable else found


def _make_variable(
    copies: Copies,
    value_at: Callable[[int], Any],
    number: int,
    options: dict[str, Any],
    address: int,
    key: str,
    donated: tuple[Any, int] | None,
) -> tf.Variable:
    with tf.init_scope():
        if donated is None:
            variable = tf.Variable(value_at(number), **options)
        else:
            donor, position = donated
            variable = internals.own_variables(donor)[position]
            variable.assign(value_at(number))
    copies.addresses[address] = id(variable)
    copies.keys[key] = internals.key_of(variable)
    return variable


def _make_resource(kind: type, attributes: dict[str, Any]) -> Any:
    with tf.init_scope():
        return internals.resource_from(kind, attributes)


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
