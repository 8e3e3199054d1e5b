"""KerasEstimator. Saved estimators name this module, so the class stays here."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.param import Param
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from sparktf import _options as to
from sparktf._spark import sessions
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.errors import SparkTFError
from sparktf.ml import persistence, tuning
from sparktf.ml.model import KerasModel, check_frame
from sparktf.ml.params import TrainingParams

_Path = str | os.PathLike[str]
_CODE = "code.pkl"
_CODE_PARAMS = ("model", "preprocess", "callbacks")


class KerasEstimator(Estimator[KerasModel], TrainingParams, MLReadable[Any], MLWritable):
    """Trains a Keras model on a DataFrame, with `num_workers` Spark tasks.

    Each keyword is a Spark Param of the same name; `explainParams()` describes them all.

        estimator = KerasEstimator(model=compiled, feature_cols=["features"], num_workers=2)
        predictions = estimator.fit(train).transform(test)
    """

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._grid_params: list[str] = []
        self.setParams(**params)

    def copy(self, extra: dict[Param[Any], Any] | None = None) -> "KerasEstimator":
        # This is all that a stage of a Pipeline sees of a tuner's grid.
        that = super().copy(extra)
        if varied := [param.name for param in extra or {} if param.parent == self.uid]:
            that._grid_params = varied
        return that

    def fit_on_parquet(self, path: _Path | Sequence[_Path]) -> KerasModel:
        """Trains on Parquet files, where possible without copying them.

        `path` is a file, a folder or a pattern, or a list of those.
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
        from sparktf.engine.callback_setup import Backup
        from sparktf.engine.fitting import Fit

        request = replace(self._as(FitRequest), resumable=not tuned)
        if tuned and (request.run_id or Backup.among(request.callbacks)):
            raise SparkTFError(
                "run_id and BackupAndRestore cannot be used in a tuner: its fits would resume each "
                "other. max_retries still covers lost workers."
            )
        if tuned:
            grid_point = {name: self.getOrDefault(name) for name in self._grid_params}
            request = replace(request, title=tuning.title(grid_point))
        result = Fit(rows, request).run()
        model = KerasModel._of(result.trained, result.history)._resetUid(self.uid)
        self._copyValues(model)
        signature = result.trained.signature
        return (
            model if signature.unservable else model._set(task=signature.resolve_task(request.task))
        )

    def write(self) -> MLWriter:
        import cloudpickle
        import keras

        from sparktf.engine.callback_setup import portable
        from sparktf.model.copying import user_code
        from sparktf.model.copying.source import ModelSource

        model, preprocess, callbacks = (self._values()[name] for name in _CODE_PARAMS)
        source = (
            ModelSource.of(model) if isinstance(model, keras.Model) else ModelSource(build=model)
        )
        code = user_code.pack(source, preprocess, portable(callbacks), model, cloudpickle.Pickler)
        return persistence.Writer(self, _CODE_PARAMS, {_CODE: code})

    @classmethod
    def read(cls) -> MLReader[Any]:
        """Loading unpickles the estimator's functions, which can run any code."""
        return persistence.Reader(cls)

    @classmethod
    def _restore(cls, reader: persistence.Reader) -> "KerasEstimator":
        from sparktf.model.copying.user_code import UserCode

        try:
            code = UserCode(reader.read_pickles(_CODE))
        except (AttributeError, ImportError) as error:
            raise SparkTFError(
                "The estimator's functions need a module, or a version of one, that is not here. "
                f"Install what it was saved with, or make the estimator again. {error}"
            ) from error
        model = code.source.load() if code.source.archive else None
        found = (code.source.build or model, code.preprocess, code.load_callbacks(model) or None)
        pairs = zip(_CODE_PARAMS, found, strict=True)
        return cls(**{name: value for name, value in pairs if value is not None})
