"""Imports Keras on PyTorch in a process that the driver's variables have not reached."""

import os
import sys

from sparktf._imports import import_without
from sparktf.backends.quick_start import UNUSED_BY_WORKERS
from sparktf.errors import SparkTFError


def import_keras() -> None:
    if "keras" not in sys.modules:
        before, os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND"), "torch"
        try:
            import_without("keras", UNUSED_BY_WORKERS)
        except ImportError as error:
            raise SparkTFError(
                f"This model needs Keras and PyTorch, which {sys.executable} lacks. {error}"
            ) from error
        finally:
            del os.environ["KERAS_BACKEND"]
            os.environ.update({} if before is None else {"KERAS_BACKEND": before})
    if (backend := sys.modules["keras"].backend.backend()) != "torch":
        raise SparkTFError(
            f"This model needs Keras's torch backend, and this process has already imported Keras "
            f"with {backend}. Score it in a new process, or on Spark in a new session."
        )
