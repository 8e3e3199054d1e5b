"""MLflow tracking and serving. Needs the `mlflow` extra."""

import inspect
import json
import shutil
import tempfile
from importlib import metadata, util
from pathlib import Path
from typing import Any

from sparktf import _options as to
from sparktf.backends.trained import Trained
from sparktf.errors import SparkTFError, missing_extra
from sparktf.ml import tracking
from sparktf.ml.model import KerasModel

__all__ = ["autolog", "log_model"]


def autolog(disable: bool = False) -> None:
    """From now on, every `KerasEstimator.fit` logs its Params, and its metrics as they come.

    They go to the caller's active run, or to a new one. Each fit of a tuner gets a child run.

    Args:
        disable: True switches the logging off again.

    Example::

        sparktf.mlflow.autolog()
        with mlflow.start_run():
            model = estimator.fit(train)
    """
    _check_installed()
    tracking.logs_every_fit = not to.required("disable", to.flag, disable)


def log_model(model: KerasModel, name: str = "model", **options: Any) -> Any:
    """Logs a model that MLflow serves without Spark.

    It takes the feature columns by name, and gives the columns that `transform` appends.

    Args:
        model: The model to log.
        name: Its name within the run.
        **options: For `mlflow.pyfunc.log_model`, such as `registered_model_name`.

    Returns:
        MLflow's ModelInfo.

    Example::

        uri = sparktf.mlflow.log_model(model, "classifier").model_uri
    """
    _check_installed()
    import mlflow

    from sparktf.inference.served import DESCRIPTION
    from sparktf.inference.transform import Transform
    from sparktf.mlflow import bundling, description

    if not isinstance(model, KerasModel):
        raise SparkTFError(
            f"log_model takes a KerasModel, not a {type(model).__name__}. Serving has no Spark "
            "stages, so do their work in `preprocess`, or log a Pipeline with mlflow.spark."
        )
    trained = model._trained()
    trained.check_servable()
    described, signature = description.of(trained.signature, model._as(Transform))
    # MLflow 3 has renamed it.
    has_name = "name" in inspect.signature(mlflow.pyfunc.log_model).parameters
    defaults = {"name" if has_name else "artifact_path": to.required("name", to.text, name)}
    requirements = [*_requirements(trained), *options.pop("extra_pip_requirements", ())]
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        data, loader = Path(directory, "network"), bundling.write_loader(Path(directory))
        shutil.copytree(trained.directory / trained.scoring_files, data / trained.scoring_files)
        bundling.write_package(data, keeps_name=trained.scores_with_sparktf)
        described["settings"] = trained.notes.settings or {}
        (data / DESCRIPTION).write_text(json.dumps(described))
        return mlflow.pyfunc.log_model(
            loader_module=loader.stem,
            data_path=str(data),
            code_paths=[str(loader)],
            **{**defaults, "signature": signature, "pip_requirements": requirements, **options},
        )


def _requirements(trained: Trained) -> list[str]:
    installed, modules = metadata.packages_distributions(), trained.signature.libraries
    packages = [trained.signature.backend, "numpy", "pandas", "pyarrow"]
    packages += [each.partition(".")[0] for each in modules]
    names = dict.fromkeys(installed[each][0] for each in packages if each in installed)
    return [f"{name}=={metadata.version(name)}" for name in names]


def _check_installed() -> None:
    if util.find_spec("mlflow") is None:
        raise missing_extra("sparktf.mlflow needs MLflow", "mlflow")
