"""Train Keras models on Spark DataFrames.

The names in `__all__` are the public interface. The modules behind them are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparktf import _backend, _former_names
from sparktf.errors import SparkTFError

if TYPE_CHECKING:
    from sparktf.backends.tensorflow.step.gathering import all_gather
    from sparktf.check.cluster import check_cluster
    from sparktf.ml.adapt import adapt
    from sparktf.ml.estimator import KerasEstimator
    from sparktf.ml.model import KerasModel
    from sparktf.scripts.api import run, run_tensorflow_script
    from sparktf.scripts.datasets import gen_tensorflow_dataset
    from sparktf.store.locating import set_store_options

__version__ = "0.1.0"
__all__ = ["KerasEstimator", "KerasModel", "SparkTFError", "adapt", "set_store_options"]
__all__ += ["all_gather", "check_cluster", "gen_tensorflow_dataset", "run", "run_tensorflow_script"]

# Imported on first use, because the training process imports this package and must not load Spark.
_HOMES = {"KerasEstimator": "sparktf.ml.estimator", "KerasModel": "sparktf.ml.model"}
_HOMES |= dict.fromkeys(["run", "run_tensorflow_script"], "sparktf.scripts.api")
_HOMES["gen_tensorflow_dataset"] = "sparktf.scripts.datasets"
_HOMES["set_store_options"] = "sparktf.store.locating"
_HOMES["adapt"] = "sparktf.ml.adapt"
_HOMES["check_cluster"] = "sparktf.check.cluster"

_INSTEAD_OF_SCRIPTS = "Use KerasEstimator, or for a script on PyTorch Spark's TorchDistributor."

_former_names.install()


def __getattr__(name: str) -> Any:
    if name == "mlflow":
        return import_module("sparktf.mlflow")
    if name == "all_gather":
        return _backend.module("step.gathering").all_gather
    if name not in _HOMES:
        raise AttributeError(f"module 'sparktf' has no attribute {name!r}")
    if _HOMES[name].startswith("sparktf.scripts."):
        _backend.check_has_tensorflow(f"sparktf.{name}", _INSTEAD_OF_SCRIPTS)
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
