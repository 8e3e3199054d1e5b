"""Finds the private names of Keras and TensorFlow, which any release may move or change."""

import pkgutil
import sys
from typing import Any

import keras

from sparktf import _backend
from sparktf.errors import SparkTFError

# The newest that the tests have passed with.
TESTED = {"keras": "3.16", "tensorflow": "2.22", "torch": "2.12"}


def find(name: str) -> Any:
    """Imports a name like "package.module:Class.attribute", or raises that it is gone."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise unsupported(name.replace(":", "."), "is gone") from error


def unsupported(name: str, change: str) -> SparkTFError:
    backend = keras.backend.backend()
    known = " ".join(f'"{library}=={TESTED[library]}.*"' for library in ("keras", backend))
    (library,) = _backend.LIBRARIES[backend]
    present = f"{library} {sys.modules[backend].__version__}"
    return SparkTFError(
        f"sparktf cannot work with Keras {keras.__version__} and {present}: it "
        f"relies on {name}, which {change}. Upgrade sparktf, or run pip install {known}."
    )
