"""KerasEstimator. Saved estimators name this module, so the class stays here."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from pyspark.ml import Estimator
from pyspark.ml.param import Param
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from sparktf import _options as to
from sparktf._spark import sessions
from sparktf.engine import retraining
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.errors import SparkTFError
from sparktf.ml import persistence, tracking, tuning
from sparktf.ml.model import COLUMN_PARAMS, KerasModel, check_frame
from sparktf.ml.params import (
    DEFAULTS,
    ColumnNames,
    TrainingParams,
    documenting_params,
    implemented_by,
)

if TYPE_CHECKING:
    import keras

_Path = str | os.PathLike[str]


@documenting_params
class KerasEstimator(Estimator[KerasModel], TrainingParams, MLReadable[Any], MLWritable):
    """Trains a Keras model on a DataFrame, with `num_workers` Spark tasks.

    It is a Spark ML Estimator, whose `fit(dataset)` returns a `KerasModel`. Each keyword is a Spark
    Param of the same name.

    Example::

        estimator = KerasEstimator(model=network, feature_cols=["a", "b"], num_workers=2)
        predictions = estimator.fit(train).transform(test)
    """

    _callers_run: str | None = None  # in MLflow

    def _set_up(self, **params: Any) -> None:
        super().__init__()
        self._grid_params: list[str] = []
        self.setParams(**params)

    @implemented_by(_set_up)
    def __init__(
        self,
        *,
        model: "keras.Model | KerasModel | Callable[..., keras.Model] | None" = DEFAULTS["model"],
        feature_cols: ColumnNames = DEFAULTS["feature_cols"],
        label_cols: ColumnNames = DEFAULTS["label_cols"],
        epochs: int = DEFAULTS["epochs"],
        batch_size: int = DEFAULTS["batch_size"],
        num_workers: int = DEFAULTS["num_workers"],
        min_workers: int | None = DEFAULTS["min_workers"],
        use_gpu: bool = DEFAULTS["use_gpu"],
        preprocess: Callable[..., Any] | None = DEFAULTS["preprocess"],
        adapt: bool = DEFAULTS["adapt"],
        missing: Literal["error", "skip", "keep"] = DEFAULTS["missing"],
        weight_col: str | Mapping[str, str] | None = DEFAULTS["weight_col"],
        window: Mapping[str, Any] | None = DEFAULTS["window"],
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = DEFAULTS["class_weight"],
        validation_split: float | None = DEFAULTS["validation_split"],
        validation_col: str | None = DEFAULTS["validation_col"],
        validation_data: DataFrame | None = DEFAULTS["validation_data"],
        steps_per_epoch: int | None = DEFAULTS["steps_per_epoch"],
        shuffle: bool = DEFAULTS["shuffle"],
        seed: int | None = DEFAULTS["seed"],
        exact: bool = DEFAULTS["exact"],
        callbacks: "Sequence[keras.callbacks.Callback]" = DEFAULTS["callbacks"],
        on_epoch: Callable[[int, dict[str, Any]], Any] | None = DEFAULTS["on_epoch"],
        config: Mapping[str, Any] = DEFAULTS["config"],
        verbose: int = DEFAULTS["verbose"],
        task: Literal["auto", "classification", "regression", "raw"] = DEFAULTS["task"],
        prediction_col: str = DEFAULTS["prediction_col"],
        probability_col: str = DEFAULTS["probability_col"],
        raw_prediction_col: str = DEFAULTS["raw_prediction_col"],
        predicted_label_col: str = DEFAULTS["predicted_label_col"],
        store: str | os.PathLike[str] | None = DEFAULTS["store"],
        run_id: str | None = DEFAULTS["run_id"],
        max_retries: int = DEFAULTS["max_retries"],
        timeout: float = DEFAULTS["timeout"],
        reader: Literal["arrow", "petastorm"] = DEFAULTS["reader"],
    ) -> None: ...

    def copy(self, extra: dict[Param[Any], Any] | None = None) -> "KerasEstimator":
        # This is all that a stage of a Pipeline sees of a tuner's grid.
        that = super().copy(extra)
        if varied := [param.name for param in extra or {} if param.parent == self.uid]:
            that._grid_params = varied
        # A tuner copies it in the caller's thread, and fits it in threads that have no active run.
        that._callers_run = tracking.active_run_id() or self._callers_run
        return that

    def fit_on_parquet(self, path: _Path | Sequence[_Path]) -> KerasModel:
        """Trains on Parquet files, where possible without copying them.

        Args:
            path: A file, a folder or a pattern, or a list of those.

        Returns:
            The trained model, as from `fit`.

        Example::

            model = estimator.fit_on_parquet("s3a://bucket/prepared")
        """
        given = path if isinstance(path, list | tuple) and path else [path]
        paths = [to.required("path", to.path, each) for each in given]
        spark = sessions.running()
        if spark is None:
            raise SparkTFError("fit_on_parquet needs a running SparkSession.")
        with closing(Rows(spark, paths)) as rows:
            return self._fit_rows(rows, tuning.inside_tuner())

    def fitMultiple(
        self, dataset: DataFrame, paramMaps: Sequence[Any]
    ) -> Iterator[tuple[int, KerasModel]]:
        """Stages `dataset` once for all the fits that use the same columns."""
        estimator, rows = self.copy(), Rows(check_frame(dataset).sparkSession, dataset)

        def fit(index: int) -> KerasModel:
            return estimator.copy(paramMaps[index])._fit_rows(rows, tuned=True)

        return tuning.GridFits(rows, fit, len(paramMaps))

    def _fit(self, dataset: DataFrame) -> KerasModel:
        with closing(Rows(check_frame(dataset).sparkSession, dataset)) as rows:
            return self._fit_rows(rows, tuning.inside_tuner())

    def _fit_rows(self, rows: Rows, tuned: bool) -> KerasModel:
        from sparktf.engine.fitting import Fit

        estimator = self._with_inherited_params()
        request = estimator._request(tuned)
        parent = self._callers_run if tuned else None
        with tracking.of_fit(request, estimator._values(), tuned, parent) as tracker:
            result = Fit(rows, tracker.watching(request)).run()
            tracker.finish(result.history, result.trained)
        model = KerasModel._of(result.trained, result.history, result.timings)._resetUid(self.uid)
        estimator._copyValues(model)
        start, signature = self._values()["model"], result.trained.signature
        if isinstance(start, KerasModel):
            model._set(**start._given(["config"]))
        if not signature.unservable:
            model._set(task=signature.resolve_task(request.task))
        return model

    def _with_inherited_params(self) -> "KerasEstimator":
        start = self._values()["model"]
        if not isinstance(start, KerasModel):
            return self
        unset = [name for name in COLUMN_PARAMS if not self.isSet(name)]
        if self._values()["class_weight"]:
            unset = [name for name in unset if name != "weight_col"]
        return self.copy().setParams(**start._given(unset))

    def _request(self, tuned: bool) -> FitRequest:
        from sparktf.engine.callback_setup import Backup

        request = replace(self._as(FitRequest), resumable=not tuned)
        if tuned and (request.run_id or Backup.among(request.callbacks)):
            raise SparkTFError(
                "run_id and BackupAndRestore cannot be used in a tuner: its fits would resume each "
                "other. max_retries still covers lost workers."
            )
        if request.window and tuning.inside_tuner():
            raise SparkTFError(
                "Spark's tuners cannot be used with `window`: their folds tear series apart, and "
                "their evaluators would compare a forecast with the row that it starts from. Set "
                "validation_split, call fitMultiple, and compare each model's history['val_loss']."
            )
        if tuned:
            grid_point = {name: self.getOrDefault(name) for name in self._grid_params}
            request = replace(request, title=tuning.title(grid_point))
        if isinstance(request.model, KerasModel):
            request = retraining.continued(request, request.model._trained())
        return request

    def write(self) -> MLWriter:
        from sparktf.ml import saved_code

        return persistence.Writer(self, saved_code.PARAMS, saved_code.parts(self._values()))

    @classmethod
    def read(cls) -> MLReader[Any]:
        """Returns a reader. Loading unpickles the estimator's functions, which can run any code."""
        return persistence.Reader(cls)

    @classmethod
    def _restore(cls, reader: persistence.Reader) -> "KerasEstimator":
        from sparktf.ml import saved_code

        found = saved_code.restore(reader)
        return cls(**{name: value for name, value in found.items() if value is not None})
