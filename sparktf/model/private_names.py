"""Finds the private names of Keras and TensorFlow, which any release may move or change."""

import pkgutil
import sys
from typing import Any

import keras

from sparktf.errors import SparkTFError

# The newest that the tests have passed with.
TESTED = {"keras": "3.16", "tensorflow": "2.22"}


def find(name: str) -> Any:
    """`name` is like "package.module:Class.attribute"."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise unsupported(name.replace(":", "."), "is gone") from error


def unsupported(name: str, change: str) -> SparkTFError:
    known = " ".join(f'"{library}=={version}.*"' for library, version in TESTED.items())
    backend = sys.modules[keras.backend.backend()].__version__
    return SparkTFError(
        f"sparktf cannot work with Keras {keras.__version__} and TensorFlow {backend}: it "
        f"relies on {name}, which {change}. Upgrade sparktf, or run pip install {known}."
    )
