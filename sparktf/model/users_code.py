"""Tells the user's own modules, classes and functions from those of installed libraries."""

import functools
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

# Libraries even when they run from a checkout, or from Spark's zip files.
_LIBRARIES = {"sparktf", "keras", "tf_keras", "tensorflow", "pyspark", "py4j"}


def is_users_module(name: str | None) -> bool:
    """Tells whether the module of this name is the user's own, and not an installed library.

    The main program counts as the user's, as does a module that is no longer imported.
    """
    if not name or name.partition(".")[0] in _LIBRARIES:
        return False
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return True
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__") or ()), None)
    return bool(file) and _is_users_file(file, name)


@functools.cache
def _is_users_file(file: str, module: str) -> bool:
    path = Path(file)
    if path.suffix not in (".py", ""):  # compiled, or else the folder of a namespace package
        return False
    folders_up = module.count(".") + (path.name == "__init__.py")
    if folders_up >= len(path.parents):
        return True
    root = path.parents[folders_up]
    is_standard = root.resolve() == Path(sysconfig.get_path("stdlib")).resolve()
    is_installed = root.name in ("site-packages", "dist-packages") or any(root.glob("*.dist-info"))
    return not (is_standard or is_installed)


def is_users(value: object) -> bool:
    """Tells whether a module, a class or a function is the user's own."""
    if isinstance(value, ModuleType):
        return is_users_module(value.__name__)
    if isinstance(value, FunctionType):  # a decorator's wrapper only borrows its `__module__`
        return is_users_module(value.__globals__.get("__name__", "__main__"))
    # Classes written in C name no module, or one that does not exist.
    is_python_class = isinstance(value, type) and "__module__" in vars(value)
    return is_python_class and is_users_module(value.__module__)


def names_in(code: CodeType) -> list[str]:
    """Returns the globals and attributes that the code mentions, in its inner functions too."""
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += names_in(constant)
    return list(dict.fromkeys(names))


@functools.lru_cache(1024)
def names_in_methods(kind: Any) -> frozenset[str]:
    """Returns the names that a class's methods mention, but for those of Keras and its backends."""
    frameworks = {"builtins", "torch", *_LIBRARIES}
    own = [each for each in kind.__mro__ if each.__module__.partition(".")[0] not in frameworks]
    members = [getattr(value, "fget", value) for each in own for value in vars(each).values()]
    methods = [each for each in members if isinstance(each, FunctionType)]
    return frozenset(name for method in methods for name in names_in(method.__code__))


def closed_over_values(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # a name that has no value yet
            continue
    return values


def namespaces_read_by(function: FunctionType) -> list[tuple[dict[str, Any], list[str]]]:
    """Returns a function's globals, and those of the user's modules that it reads.

    Each comes with the names in it that the function uses.
    """
    names = names_in(function.__code__)
    namespaces = [function.__globals__]
    pending = closed_over_values(function)
    pending += [function.__globals__[name] for name in names if name in function.__globals__]
    while pending:
        value = pending.pop()
        if not (isinstance(value, ModuleType) and is_users(value)):
            continue
        if not any(vars(value) is known for known in namespaces):
            namespaces.append(vars(value))
            pending += [vars(value)[name] for name in names if name in vars(value)]
    return [(each, [name for name in names if name in each]) for each in namespaces]
