"""KerasModel. Saved models name this module, so the class stays here."""

import json
import os
from contextlib import closing
from typing import TYPE_CHECKING, Any

from pyspark.ml import Model
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from sparktf._options import is_spark_frame
from sparktf.engine.request import Request
from sparktf.engine.rows import Rows
from sparktf.errors import SparkTFError
from sparktf.inference.transform import Transform
from sparktf.ml import curves, persistence
from sparktf.ml.params import SharedParams
from sparktf.model.saved import exporting
from sparktf.model.saved.trained_model import TrainedModel
from sparktf.store.locating import locate

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

_NETWORK = "network"
_HISTORY = "history.json"


class KerasModel(Model, SharedParams, MLReadable[Any], MLWritable):
    """A trained Keras model that appends its predictions to DataFrames.

    It comes from `KerasEstimator.fit`, or wraps a model that was trained elsewhere:

        KerasModel(model="classifier.keras", feature_cols=["features"]).transform(frame)
    """

    # State and not Params: a tuner hands its grid to `transform`, which would replace them.
    _network: TrainedModel  # named as in the saved folder and in pickles
    _history: dict[str, list[Any]]

    def __init__(self, *, model: "keras.Model | str | os.PathLike[str]", **params: Any) -> None:
        super().__init__()
        values = self.setParams(**params)._values()
        self._network, self._history = TrainedModel.wrap(model, values["feature_cols"]), {}
        self._set(task=self._network.signature.resolve_task(values["task"]))

    @property
    def history(self) -> dict[str, list[Any]]:
        """Each metric's value in each epoch, as in Keras. Empty for a wrapped model."""
        return self._history

    @property
    def keras_model(self) -> "keras.Model":
        """The trained network, without `preprocess`. Changing it does not change `transform`."""
        return self._network.keras_model

    def plot_history(self) -> "Figure":
        """The learning curves, a panel for each metric. A notebook shows it; `savefig` keeps it."""
        return curves.plot(self._history)

    def evaluate(self, dataset: DataFrame) -> dict[str, Any]:
        """The loss and the metrics over all rows, computed on the cluster."""
        from sparktf.engine.evaluation import evaluate

        with closing(Rows(check_frame(dataset).sparkSession, dataset)) as rows:
            return evaluate(self._network, rows, self._as(Request))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a .keras or .h5 file, or a SavedModel for any other path. None needs sparktf."""
        exporting.export(self._network, locate(os.fspath(path)))

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self._as(Transform).apply(self._network, check_frame(dataset))

    def write(self) -> MLWriter:
        parts = {_NETWORK: self._network.directory, _HISTORY: json.dumps(self._history).encode()}
        # The store belongs to the cluster that did the training, and its URI may hold a secret.
        return persistence.Writer(self, ["store"], parts)

    @classmethod
    def read(cls) -> MLReader[Any]:
        return persistence.Reader(cls)

    @classmethod
    def _restore(cls, reader: persistence.Reader) -> "KerasModel":
        trained = TrainedModel()
        reader.download(_NETWORK, trained.directory)
        return cls._of(trained, json.loads(reader.read(_HISTORY)))

    @classmethod
    def _of(cls, trained: TrainedModel, history: dict[str, list[Any]]) -> "KerasModel":
        model = cls.__new__(cls)
        super(KerasModel, model).__init__()
        model._network, model._history = trained, history
        return model


def check_frame(dataset: Any) -> DataFrame:
    if not is_spark_frame(dataset):
        raise SparkTFError(
            f"Expected a Spark DataFrame, not {type(dataset).__module__}.{type(dataset).__name__}. "
            "Convert it with spark.createDataFrame()."
        )
    return dataset
