"""The places in which a model and its callbacks keep Python values, each read and set alike."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

import keras
import numpy as np

from sparktf.copying import generators
from sparktf.copying.keras_objects import (
    is_tracking_collection,
    is_tracking_proxy,
    tracked_contents,
)
from sparktf.copying.memento import derives_from
from sparktf.model.keras_internals import is_of_keras
from sparktf.model.keras_versions import Variable
from sparktf.model.libraries import is_a
from sparktf.model.users_code import is_users, names_in_methods, namespaces_read_by

# Keras works these out again. It flips the sign of a callback's min_delta when it does.
_NOT_STATE_OF_CALLBACKS = {"params", "_model", "monitor_op", "min_delta"}
_NOT_STATE = {"built", "training", "history", "stop_training", "stop_evaluating", "stop_predicting"}
_NOT_STATE |= {"train_function", "train_tf_function", "test_function", "predict_function"}
_PRIVATE_STATE = {"_trainable", "_learning_rate", "_modules", "_buffers"}


class Holder:
    """An object whose attributes may change during a fit."""

    def __init__(self, owner: Any, is_in_model: bool) -> None:
        self.owner, self._is_in_model = owner, is_in_model

    def read(self) -> dict[str, Any]:
        kind: Any = type(self.owner)
        found = dict(vars(self.owner))
        if is_a(self.owner, "callbacks.Callback"):
            return _without(found, _NOT_STATE_OF_CALLBACKS)
        if derives_from(kind, "torch", "Optimizer"):  # the backend's packed state has these
            found = _without(found, ["state", "param_groups"])
        is_module = derives_from(kind, "torch", "Module")
        if is_module and self._is_in_model:  # and these
            found = _without(found, ["_buffers", *(x for x in found if _is_torch(found[x]))])
        if is_module or is_of_keras(kind):
            private = {name for name in found if name.startswith("_")}
            internal = private - _PRIVATE_STATE - names_in_methods(kind)
            found = _without(found, _NOT_STATE | internal)
        return found

    def write(self, name: str, value: Any) -> None:
        vars(self.owner)[name] = value


class _Closure(Holder):
    def read(self) -> dict[str, Any]:
        found = {}
        for name, cell in self._cells().items():
            with suppress(ValueError):  # a name that has no value yet
                found[name] = cell.cell_contents
        return found

    def write(self, name: str, value: Any) -> None:
        if name in self._cells():
            self._cells()[name].cell_contents = value

    def _cells(self) -> dict[str, Any]:
        return dict(zip(self.owner.__code__.co_freevars, self.owner.__closure__, strict=True))


class _Globals(Holder):
    """The globals of one module, as far as the user's functions name them."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.owner = namespace
        self.names: set[str] = set()

    def read(self) -> dict[str, Any]:
        return {name: self.owner[name] for name in self.names & self.owner.keys()}

    def write(self, name: str, value: Any) -> None:
        if name in self.names:
            self.owner[name] = value


class _Generator(Holder):
    def read(self) -> dict[str, Any]:
        return {"state": generators.state_of(self.owner)}

    def write(self, name: str, value: Any) -> None:
        generators.set_state(self.owner, value)


class _BackendVariable(Holder):
    """A tf.Variable or a torch Parameter. A checkpoint has the values of the model's anyway."""

    def read(self) -> dict[str, Any]:
        found = {} if self._is_in_model else {"value": keras.ops.convert_to_numpy(self.owner)}
        if _is_torch(self.owner):
            found["requires_grad"] = self.owner.requires_grad
        return found

    def write(self, name: str, value: Any) -> None:
        if name == "requires_grad":
            self.owner.requires_grad_(value)
        elif _is_torch(self.owner):
            self.owner.data.copy_(keras.ops.convert_to_tensor(value))
        else:
            self.owner.assign(value)


def holders_among(objects: Iterable[Any], is_in_model: bool) -> Iterator[Holder]:
    namespaces: dict[int, _Globals] = {}
    for each in objects:
        kind: Any = type(each)
        if generators.is_generator(each):
            yield _Generator(each, is_in_model)
        elif is_backend_variable(each):
            yield _BackendVariable(each, is_in_model)
        elif kind is FunctionType and is_users(each):
            if each.__closure__:
                yield _Closure(each, is_in_model)
            for namespace, names in namespaces_read_by(each):
                namespaces.setdefault(id(namespace), _Globals(namespace)).names.update(names)
        elif _has_settings(kind) and isinstance(getattr(each, "__dict__", None), dict):
            yield Holder(each, is_in_model)
    yield from namespaces.values()


def is_backend_variable(value: object) -> bool:
    kind: Any = type(value)
    return derives_from(kind, "torch", "Parameter") or derives_from(kind, "tensorflow", "Variable")


def contents_of(value: Any) -> Any:
    """Returns what `refill` needs to make a collection or an array like this one, or None."""
    value = _unwrapped(value)
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | deque | set):
        return list(value)
    is_array = type(value) is np.ndarray and value.flags.writeable
    return value if is_array or (_is_torch(value) and not is_backend_variable(value)) else None


def refill(target: Any, contents: Any) -> None:
    """Changes a collection or an array in place, since others may hold it too.

    It bypasses the methods by which Keras tracks what a collection gains.
    """
    target = _unwrapped(target)
    if isinstance(target, np.ndarray):
        target[...] = contents
    elif _is_torch(target):
        target.data.copy_(contents)
    elif isinstance(target, list):
        list.__init__(target, contents)
    else:
        target.clear()
        (target.extend if isinstance(target, deque) else target.update)(contents)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list) and is_tracking_collection(type(value)):
        return tracked_contents(value)[0]
    return value.__wrapped__ if is_tracking_proxy(type(value)) else value


def _has_settings(kind: Any) -> bool:
    if issubclass(kind, type):
        return False
    is_configurable = is_of_keras(kind) and hasattr(kind, "get_config")
    is_stateful = issubclass(kind, Variable) or derives_from(kind, "torch", "Module")
    is_callback = any(derives_from(kind, each, "Callback") for each in ("keras", "tf_keras"))
    return is_users(kind) or is_configurable or is_stateful or is_callback


def _is_torch(value: object) -> bool:
    kind: Any = type(value)
    return derives_from(kind, "torch", "Tensor")


def _without(values: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    left_out = set(names)
    return {name: value for name, value in values.items() if name not in left_out}
