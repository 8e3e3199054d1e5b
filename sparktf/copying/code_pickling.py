"""Pickles the user's classes and functions as they are in memory, with the globals that they read.

cloudpickle does that for a notebook's code. Here it does so for the user's modules too, whose files
may have changed and whose globals the program may have set. Saved files name the functions below.
"""

import os
import pickle
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from types import FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from sparktf import _pickling
from sparktf.model.users_code import is_users, is_users_module, namespaces_read_by

Reduced = tuple[Any, ...]

_MODULE_NAMES = ("__name__", "__package__", "__path__", "__file__")
_LIBRARIES = ("keras", "tf_keras")
_registering = threading.RLock()
# A copy of a class has the token of its original, also when it is pickled again.
_tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


class _Namespace:
    """Stands for the globals of a module in a pickle."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names


class CodePickler(_pickling.Pickler):
    def __init__(self, file: IO[bytes], whole_modules: bool) -> None:
        """Without `whole_modules`, code that can be imported is only named."""
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._whole_modules = whole_modules
        self._namespaces: dict[int, _Namespace] = {}
        self.classes: dict[str, type] = {}  # those whose code it has pickled, by token

    def reducer_override(self, value: Any) -> Any:
        if type(value) is FunctionType:
            return self._function(value)
        if issubclass(type(value), type):
            return self._class(value)
        if type(value) is _Namespace:
            return self._reduced_namespace(value.names)
        if type(value) is ModuleType and is_users(value) and not self._is_named(vars(value)):
            return _module_of, (self._namespace(vars(value)),)
        return super().reducer_override(value)

    def _function(self, function: FunctionType) -> Any:
        with self._by_value(function.__module__):
            reduced = super().reducer_override(function)
        if reduced is NotImplemented:
            return reduced
        make, (code, _, *rest), (attributes, slots), _, _, set_state = reduced
        named, slots["__globals__"] = slots["__globals__"], {}
        read = [(function.__globals__, named)]
        if is_users(function):
            _, *modules = namespaces_read_by(function)
            read += [(each, {name: each[name] for name in names}) for each, names in modules]
        values = [(self._namespace(each), used) for each, used in read if not self._is_named(each)]
        state = set_state, (attributes, slots), values, _registered_names(function)
        arguments = code, self._namespace(function.__globals__), *rest
        return make, arguments, state, None, None, _fill_function

    def _class(self, kind: type) -> Any:
        with self._by_value(kind.__module__ if is_users(kind) else None):
            reduced = super().reducer_override(kind)
        if reduced is NotImplemented or len(reduced) < 6:  # imported, or one such as NoneType
            return reduced
        make, (*arguments, token, extra), content, _, _, set_state = reduced
        token = _tokens.get(kind, token)
        self.classes[token] = kind
        state = set_state, content, _registered_names(kind), token
        return _make_class, (make, arguments, extra, token), state, None, None, _fill_class

    def _namespace(self, names: dict[str, Any]) -> _Namespace:
        return self._namespaces.setdefault(id(names), _Namespace(names))

    def _is_named(self, names: dict[str, Any]) -> bool:
        """Whether the other side is to use its own import of the module with these globals."""
        name = names.get("__name__", "__main__")
        is_imported = name != "__main__" and getattr(sys.modules.get(name), "__dict__", 0) is names
        return is_imported and not (self._whole_modules and is_users_module(name))

    def _reduced_namespace(self, names: dict[str, Any]) -> Reduced:
        if self._is_named(names):
            return _imported_namespace, (names["__name__"],)
        return _new_namespace, ({key: names[key] for key in _MODULE_NAMES if key in names},)

    @contextmanager
    def _by_value(self, name: str | None) -> Iterator[None]:
        """Has cloudpickle pickle this module's code by value meanwhile, if it is to be sent whole.

        cloudpickle's switch holds for the whole process, so it is on only for a moment.
        """
        with _registering:
            is_wanted = self._whole_modules and name in sys.modules and is_users_module(name)
            if not (name and is_wanted) or name in cloudpickle.list_registry_pickle_by_value():
                yield
                return
            cloudpickle.register_pickle_by_value(sys.modules[name])
            try:
                yield
            finally:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])


class CodeUnpickler(pickle.Unpickler):
    """An unpickler that makes new classes.

    cloudpickle would overwrite the methods of the classes that this process has.
    """

    def __init__(self, file: IO[bytes], own_classes: Mapping[str, type]) -> None:
        """`own_classes` are used as they are, in place of the classes with their tokens."""
        super().__init__(file)
        self._own_classes = own_classes

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if found is _make_class or found is _fill_class:
            return partial(found, own=self._own_classes)
        return found


def _make_class(make: Any, arguments: Any, extra: Any, token: str, own: Mapping[str, type]) -> type:
    return own[token] if token in own else make(*arguments, None, extra)


def _fill_class(kind: type, state: Any, own: Mapping[str, type]) -> None:
    set_state, content, names, token = state
    if token not in own:
        set_state(kind, content)
        _tokens[kind] = token
        _register(kind, names)


def _fill_function(function: FunctionType, state: Any) -> None:
    set_state, content, values, names = state
    set_state(function, content)
    for namespace, used in values:
        namespace.update({name: _local(namespace, name, value) for name, value in used.items()})
    _register(function, names)


def _local(namespace: dict[str, Any], name: str, value: Any) -> Any:
    """Returns a global's value, or this host's own value for a path that only the driver has.

    A path beside `__file__` is an example.
    """
    is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value))
    module = sys.modules.get(namespace.get("__name__", ""))
    if not is_path or module is None or module.__name__ == "__main__" or os.path.exists(value):
        return value
    own = vars(module).get(name, value)
    return own if type(own) is type(value) and os.path.exists(own) else value


def _imported_namespace(module: str) -> dict[str, Any]:
    return vars(import_module(module))


def _new_namespace(names: dict[str, Any]) -> dict[str, Any]:
    module = ModuleType(names.get("__name__", "__main__"))
    vars(module).update(names, __sparktf_module__=module)
    # An import may do more than define names, such as load a library of operations.
    with suppress(Exception):
        imported = import_module(module.__name__)
        vars(module).update(__getattr__=partial(getattr, imported))
        if hasattr(imported, "__file__") and module.__name__ != "__main__":
            module.__file__ = imported.__file__
    return vars(module)


def _module_of(namespace: dict[str, Any]) -> ModuleType:
    return namespace["__sparktf_module__"]


def _registered_names(code: Any) -> dict[str, str]:
    """Returns, by library, the name that `register_keras_serializable` has given to `code`."""
    savers = {each: sys.modules[each].saving for each in _LIBRARIES if each in sys.modules}
    names = {library: saving.get_registered_name(code) for library, saving in savers.items()}
    return {library: name for library, name in names.items() if name != code.__name__}


def _register(code: Any, names: Mapping[str, str]) -> None:
    """Registers a copied class or function with Keras, so that files are written with its name.

    If the name already stands for something in this process, that stays as it is.
    """
    for library, name in names.items():
        saving = import_module(library).saving
        before = saving.get_custom_objects().get(name)
        package, _, short_name = name.rpartition(">")
        saving.register_keras_serializable(package, short_name)(code)
        if before is not None:
            saving.get_custom_objects()[name] = before
