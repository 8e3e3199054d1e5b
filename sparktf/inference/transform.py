"""Appends a model's predictions to a DataFrame. This part runs at the driver."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparktf._spark import compat, udfs
from sparktf._spark.tasks import checked
from sparktf.backends.base import SentModel
from sparktf.backends.trained import Trained
from sparktf.cluster import preflight
from sparktf.cluster.protocol import Resources
from sparktf.columns.missing import MissingRule
from sparktf.columns.spark_columns import FrameColumns, InSql, spark_type, struct_of
from sparktf.errors import SparkTFError
from sparktf.inference import forecasts
from sparktf.inference.predictions import has_two_classes, spark_dtype
from sparktf.inference.predictor import Predictor, load_in_task
from sparktf.model.signature import ColumnSpec, Output, flat_columns
from sparktf.windows.spec import WindowSpec

# Each model is sent to a cluster once.
_shared: WeakKeyDictionary[Trained, tuple[object, Callable[[], bytes]]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Transform:
    """The settings of a `transform`. The fields mean what the Params of the same names do."""

    feature_cols: ColumnSpec
    window: Mapping[str, Any] | None = None
    task: str = "auto"
    missing: str = "error"
    use_gpu: bool = False
    prediction_col: str = "prediction"
    probability_col: str = "probability"
    raw_prediction_col: str = "rawPrediction"
    predicted_label_col: str = "predictedLabel"

    def apply(self, trained: Trained, frame: DataFrame) -> DataFrame:
        predictor, result = self.predictor(frame.sparkSession, trained)
        signature, task = predictor.signature, predictor.task
        columns, added = FrameColumns(frame), self.added_names(task, signature.outputs)
        _check_names_are_free(columns, list(filter(None, added)))
        if self.window:
            spec = WindowSpec.of(self.window)
            scored, predicted, helpers = forecasts.scored(columns, predictor, result, spec)
        else:
            scored, predicted, helpers = _scored(columns, predictor, result)
        values = _output_columns(
            task, signature.outputs, [predicted[name] for name in result.names]
        )
        named = [value.alias(name) for name, value in zip(added, values, strict=True) if name]
        scored = scored.select("*", *named)
        return scored.drop(*helpers) if helpers else scored

    def predictor(self, spark: SparkSession, trained: Trained) -> tuple[Predictor, T.StructType]:
        """Returns the function for the UDF, and Spark's type for its results."""
        trained.check_servable()
        preflight.check_cluster(spark, Resources(use_gpu=self.use_gpu))
        signature = trained.signature.bound_to(self.feature_cols)
        task = signature.resolve_task(self.task)
        fetch, is_local = _fetcher(spark, trained), compat.is_local(spark)
        sent = SentModel(trained.id, fetch, self.use_gpu, is_local, trained.notes.settings)
        predictor = Predictor(
            partial(load_in_task, sent),
            signature,
            tuple(flat_columns(self.feature_cols)),
            MissingRule.of(self.missing, {}),
            task,
            tuple(self.vectors),
        )
        return predictor, from_arrow_schema(pa.schema(list(predictor.result)))

    @property
    def vectors(self) -> dict[str, str]:
        """The names of a classifier's Vector columns. As in Spark ML, "" leaves one out."""
        named = {"raw": self.raw_prediction_col, "probability": self.probability_col}
        return {kind: name for kind, name in named.items() if name}

    def added_names(self, task: str, outputs: tuple[Output, ...]) -> list[str]:
        name = self.prediction_col
        if task == "classification":
            label = [self.predicted_label_col] if _has_text(outputs) else []
            return [*self.vectors.values(), name, *label]
        return [f"{name}_{each.name}" if len(outputs) > 1 and name else name for each in outputs]


def _scored(
    columns: FrameColumns, predictor: Predictor, result: T.StructType
) -> tuple[DataFrame, Column, list[str]]:
    """Gives a frame, its column of predictions, and the names of the helper columns in it."""
    frame, is_random = columns.frame, predictor.signature.is_random
    resolved = [columns.resolve(name) for name in predictor.columns]
    predictor = predictor.for_types([each.type for each in resolved])
    sql = InSql.of(frame, resolved)
    predicted = udfs.apply_arrow_function(
        frame.sparkSession,
        checked(predictor, libraries=False),
        sql.names,
        struct_of([each.spark_type for each in resolved]),
        result,
        is_random,
    )
    if not is_random:
        return sql.frame, predicted, sql.helpers
    name = f"sparktf_{uuid.uuid4().hex}"  # or Spark would draw anew for each output column
    return sql.frame.select("*", predicted.alias(name)), F.col(name), [*sql.helpers, name]


def _output_columns(task: str, outputs: tuple[Output, ...], fields: list[Column]) -> list[Column]:
    if task == "raw":  # a string in Spark keeps any bytes
        return [
            field.cast(type_of(output, text=T.StringType())) if output.dtype == "string" else field
            for output, field in zip(outputs, fields, strict=True)
        ]
    if task == "regression":
        return fields
    split = -2 if _has_text(outputs) else -1
    scores, (prediction, *label) = fields[:split], fields[split:]
    if has_two_classes(outputs[0]):
        scores = [F.array(*scores[start : start + 2]) for start in range(0, len(scores), 2)]
    vectors = [F.when(prediction.isNotNull(), array_to_vector(each)) for each in scores]
    return [*vectors, prediction, *label]


def _has_text(outputs: tuple[Output, ...]) -> bool:
    return bool(outputs[0].classes)


def type_of(output: Output, text: T.DataType) -> T.DataType:
    kind = text if output.dtype == "string" else spark_type(spark_dtype(output))
    for _ in output.shape:
        kind = T.ArrayType(kind)
    return kind


def _check_names_are_free(columns: FrameColumns, names: list[str]) -> None:
    for name in names:
        if columns.has(name) or names.count(name) > 1:
            raise SparkTFError(
                f"The output column {name!r} already exists. Drop it, or choose other names with "
                "prediction_col, probability_col, raw_prediction_col and predicted_label_col."
            )


def _fetcher(spark: SparkSession, trained: Trained) -> Callable[[], bytes]:
    cluster = compat.context_of(spark) or spark
    if trained not in _shared or _shared[trained][0] is not cluster:
        _shared[trained] = cluster, udfs.share_bytes(spark, trained.packed(trained.scoring_files))
    return _shared[trained][1]
