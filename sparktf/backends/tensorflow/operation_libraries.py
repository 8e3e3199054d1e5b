"""Finds and loads the packages whose operations a graph needs, such as tensorflow_text."""

import socket
import sys
from collections.abc import Collection, Iterable
from importlib import import_module
from types import ModuleType

import tensorflow as tf

from sparktf.errors import SparkTFError


def providing(operations: Collection[str]) -> tuple[str, ...]:
    """The imported modules that have loaded these types of operations with tf.load_op_library."""
    foreign = {name for name in operations if not hasattr(tf.raw_ops, name)}
    found = set()
    for name, module in list(sys.modules.items()) if foreign else ():
        held = list(getattr(module, "__dict__", {}).values())
        for library in (vars(each) for each in held if type(each) is ModuleType):
            if library.get("_IS_TENSORFLOW_PLUGIN") and foreign & library.keys():
                found.add(name)
    return tuple(sorted(found - {"__main__"}))


def load(modules: Iterable[str]) -> None:
    for name in modules:
        try:
            import_module(name)
        except ImportError as error:
            raise SparkTFError(
                f"This model uses operations of {name.partition('.')[0]}, which {sys.executable} "
                f"on {socket.gethostname()} cannot import. Install it there. {error}"
            ) from error
