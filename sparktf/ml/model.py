"""KerasModel. Saved models name this module, so the class stays here."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from pyspark.ml import Model
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from sparktf import _backend, _pickling
from sparktf import _options as to
from sparktf._spark import sessions
from sparktf.backends.trained import PendingModel, Trained
from sparktf.engine.request import Request
from sparktf.engine.rows import Rows
from sparktf.errors import SparkTFError
from sparktf.inference.column_feeds import feeds_of, sample_of
from sparktf.inference.transform import Transform
from sparktf.ml import curves, persistence
from sparktf.ml.params import (
    DEFAULTS,
    ColumnNames,
    SharedParams,
    documenting_params,
    implemented_by,
)
from sparktf.store.locating import locate_for_writing

if TYPE_CHECKING:
    import keras
    from matplotlib.figure import Figure

_NETWORK = "network"
_HISTORY = "history.json"
_TIMINGS = "timings.json"
_WAITING = "code.pkl"
# What a model passes on to one that is made from it.
COLUMN_PARAMS = ["feature_cols", "label_cols", "weight_col", "missing", "task", "prediction_col"]
COLUMN_PARAMS += ["probability_col", "raw_prediction_col", "predicted_label_col", "window"]


@documenting_params
class KerasModel(Model, SharedParams, MLReadable[Any], MLWritable):
    """A trained Keras model, whose `transform(dataset)` appends its predictions to a DataFrame.

    It comes from `KerasEstimator.fit`, or wraps a model that was trained elsewhere. The keywords
    after the first four are Spark Params, for `transform` and `evaluate`.

    Args:
        model: A Keras model, a KerasModel, a .keras or .h5 file, or a SavedModel's directory.
        preprocess: As for `KerasEstimator`.
        output: The name of a layer to take the result from, or of one output of a SavedModel.
        signature: The SavedModel's signature to call; by default "serving_default".

    Example::

        KerasModel(model="classifier.keras", feature_cols=["features"]).transform(frame)
    """

    # State and not Params: a tuner hands its grid to `transform`, which would replace them.
    _network: Trained  # named as in the saved folder and in pickles
    _history: dict[str, list[Any]]
    _timings: Mapping[str, float] | None = None
    # In place of `_network`, until a DataFrame tells the types that `preprocess` gets.
    _waiting: PendingModel | None = None

    def _set_up(
        self,
        *,
        model: "keras.Model | KerasModel | str | os.PathLike[str]",
        preprocess: Callable[..., Any] | None = None,
        output: str | None = None,
        signature: str | None = None,
        **params: Any,
    ) -> None:
        super().__init__()
        preprocess = to.optional("preprocess", to.function, preprocess)
        output = to.optional("output", to.text, output)
        given: Any = model
        if isinstance(model, KerasModel):
            given = model._trained()
            given.check_backend()
            kept = ["feature_cols", "missing", "window"] if output else COLUMN_PARAMS
            params = model._given(kept) | params
        columns = self.setParams(**params)._values()["feature_cols"]
        self._history = {}
        key = to.optional("signature", to.text, signature)
        wrap = _backend.module("driver.wrapping").wrap
        wrapped, needed = wrap(given, columns, preprocess, output, key)
        if needed != columns:
            self._set(feature_cols=needed)
        if isinstance(wrapped, Trained):
            self._take(wrapped)
            return
        self._waiting = wrapped
        if not wrapped.needs_columns:
            self._trained()

    @implemented_by(_set_up)
    def __init__(
        self,
        *,
        model: "keras.Model | KerasModel | str | os.PathLike[str]",
        preprocess: Callable[..., Any] | None = None,
        output: str | None = None,
        signature: str | None = None,
        feature_cols: ColumnNames = DEFAULTS["feature_cols"],
        label_cols: ColumnNames = DEFAULTS["label_cols"],
        batch_size: int = DEFAULTS["batch_size"],
        num_workers: int = DEFAULTS["num_workers"],
        use_gpu: bool = DEFAULTS["use_gpu"],
        missing: Literal["error", "skip", "keep"] = DEFAULTS["missing"],
        weight_col: str | Mapping[str, str] | None = DEFAULTS["weight_col"],
        window: Mapping[str, Any] | None = DEFAULTS["window"],
        config: Mapping[str, Any] = DEFAULTS["config"],
        verbose: int = DEFAULTS["verbose"],
        task: Literal["auto", "classification", "regression", "raw"] = DEFAULTS["task"],
        prediction_col: str = DEFAULTS["prediction_col"],
        probability_col: str = DEFAULTS["probability_col"],
        raw_prediction_col: str = DEFAULTS["raw_prediction_col"],
        predicted_label_col: str = DEFAULTS["predicted_label_col"],
        store: str | os.PathLike[str] | None = DEFAULTS["store"],
        max_retries: int = DEFAULTS["max_retries"],
        timeout: float = DEFAULTS["timeout"],
    ) -> None: ...

    @property
    def classes(self) -> list[str] | dict[str, list[str]] | None:
        """The text labels in the order of the classes; by name if there are several outputs."""
        outputs = () if self._waiting else self._network.signature.outputs
        found = {each.name: list(each.classes) for each in outputs if each.classes}
        if not found:
            return None
        return found if len(outputs) > 1 else found[outputs[0].name]

    @property
    def history(self) -> dict[str, list[Any]]:
        """Each metric's value in each epoch, as in Keras. Empty for a wrapped model."""
        return self._history

    @property
    def timings(self) -> dict[str, float]:
        """The seconds that each part of its fit took. Empty for a wrapped model.

        The parts are staging, startup, input, compute, exchange, validation, callbacks,
        checkpoints and finish, and they add up to the whole fit.
        """
        return dict(self._timings or {})

    @property
    def keras_model(self) -> "keras.Model":
        """The trained network, without `preprocess`. Changing it does not change `transform`."""
        if self._waiting:
            return self._waiting.keras_model()
        return self._network.keras_model

    def plot_history(self) -> "Figure":
        """Draws the learning curves. Needs the `plot` extra.

        Returns:
            A Matplotlib figure with a panel for each metric, which a notebook shows by itself.

        Example::

            model.plot_history().savefig("curves.png")
        """
        return curves.plot(self._history)

    def evaluate(self, dataset: DataFrame) -> dict[str, Any]:
        """Computes the loss and the metrics on the cluster.

        Args:
            dataset: Rows with the feature and label columns.

        Returns:
            Each value over all rows, by its name in Keras.

        Example::

            model.evaluate(test)["loss"]
        """
        from sparktf.engine.evaluation import evaluate

        with closing(Rows(check_frame(dataset).sparkSession, dataset)) as rows:
            return evaluate(self._trained(dataset), rows, self._as(Request))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the model in a format that loads without sparktf.

        Args:
            path: A path or URI. One that ends in .keras or .h5 gives that file, and any other a
                SavedModel, which includes `preprocess`.

        Example::

            model.export("classifier.keras")
        """
        self._trained().export(locate_for_writing(os.fspath(path)))

    def register_udf(self, name: str) -> None:
        """Makes the model a SQL function of the feature columns, in order, in the active session.

        The function returns a struct of the columns that `transform` appends, with arrays in place
        of Vectors.

        Args:
            name: The function's name in SQL.

        Example::

            model.register_udf("delay")
            spark.sql("SELECT delay(origin, distance).prediction FROM flights")
        """
        from sparktf.inference import sql

        if not re.fullmatch(r"\w+", to.required("name", to.text, name)):
            raise SparkTFError(f"A SQL function's name has letters, digits and _, unlike {name!r}.")
        spark = sessions.running()
        if spark is None:
            raise SparkTFError("register_udf needs a running SparkSession.")
        sql.register(spark, name, self._as(Transform), self._trained())

    def _transform(self, dataset: DataFrame) -> DataFrame:
        trained = self._trained(check_frame(dataset))
        return self._as(Transform).apply(trained, dataset)

    def _trained(self, frame: DataFrame | None = None) -> Trained:
        if (wrapping := self._waiting) is None:
            return self._network
        values = self._values()
        if wrapping.needs_columns:
            if frame is None:
                raise SparkTFError(
                    "This model does not know yet which types its columns have. First call its "
                    "transform on a DataFrame, which may be empty unless it has arrays."
                )
            columns = values["feature_cols"]
            given = frame, columns, values["window"]
            wrapping = wrapping.for_columns(columns, feeds_of(*given), partial(sample_of, *given))
        self._take(wrapping.write(values["feature_cols"]))
        return self._network

    def _take(self, trained: Trained) -> None:
        self._set(task=trained.signature.resolve_task(self._values()["task"]))
        self._network, self._waiting = trained, None

    def _given(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.getOrDefault(name) for name in names if self.isSet(name)}

    def write(self) -> MLWriter:
        parts: dict[str, Any] = {_HISTORY: json.dumps(self._history).encode()}
        if self._timings:
            parts[_TIMINGS] = json.dumps(self._timings).encode()
        if self._waiting:
            parts[_WAITING] = _pickling.dumps(self._waiting.to_save(), "`preprocess`")
        else:
            parts[_NETWORK] = self._network.to_save()
        # The store belongs to the cluster that did the training, and its URI may hold a secret.
        return persistence.Writer(self, ["store"], parts)

    @classmethod
    def read(cls) -> MLReader[Any]:
        return persistence.Reader(cls)

    @classmethod
    def _restore(cls, reader: persistence.Reader) -> "KerasModel":
        if _WAITING in reader.parts:
            reader.check_backend()
            model = cls._of(None, {})
            model._waiting = reader.load_pickles(_WAITING).loaded()
            return model
        trained = Trained.filled_by(partial(reader.download, _NETWORK))
        timings = json.loads(reader.read(_TIMINGS)) if _TIMINGS in reader.parts else None
        return cls._of(trained, json.loads(reader.read(_HISTORY)), timings)

    @classmethod
    def _of(
        cls,
        trained: Any,  # None for one that is waiting
        history: dict[str, list[Any]],
        timings: Mapping[str, float] | None = None,
    ) -> "KerasModel":
        model = cls.__new__(cls)
        super(KerasModel, model).__init__()
        model._network, model._history, model._timings = trained, history, timings
        return model


def check_frame(dataset: Any) -> DataFrame:
    if not to.is_spark_frame(dataset):
        raise SparkTFError(
            f"Expected a Spark DataFrame, not {type(dataset).__module__}.{type(dataset).__name__}. "
            "Convert it with spark.createDataFrame()."
        )
    return dataset
