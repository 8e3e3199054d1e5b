"""Keeps the names that earlier releases wrote into pickles importable.

A user's function or callback that holds an estimator or a model takes these classes into a saved
estimator or a checkpoint. Their fields must stay as they were, too.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_TENSORFLOW = "sparktf.backends.tensorflow"
_MODULES = {
    "sparktf.data.feeds": "sparktf.columns.feeds",
    "sparktf.ml.converters": "sparktf._options",
    "sparktf.network.network": f"{_TENSORFLOW}.saved.trained_model",
    "sparktf.network.signature": "sparktf.model.signature",
    "sparktf.network.source": f"{_TENSORFLOW}.copying.source",
    "sparktf.training.step.gathering": f"{_TENSORFLOW}.step.gathering",
}
_MOVED_FROM_MODEL = ("copying.source", "saved.saved_preprocess", "saved.trained_model")
_MODULES |= {f"sparktf.model.{name}": f"{_TENSORFLOW}.{name}" for name in _MOVED_FROM_MODEL}
_PACKAGES = ("sparktf.data", "sparktf.network", "sparktf.model.copying", "sparktf.training.step")
_RENAMED = {"Network": "TrainedModel", "checked": "optional"}


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in _PACKAGES:
            return ModuleSpec(name, None, is_package=True)
        return ModuleSpec(name, self) if name in _MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Returns None, so that Python makes an ordinary empty module."""

    def exec_module(self, module: ModuleType) -> None:
        present = import_module(_MODULES[module.__name__])
        vars(module)["__getattr__"] = partial(_look_up, present)


def _look_up(present: ModuleType, name: str) -> Any:
    return getattr(present, _RENAMED.get(name, name))


def install() -> None:
    sys.meta_path.append(_Finder())
