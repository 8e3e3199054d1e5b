"""Appends a model's predictions to a DataFrame. This part runs at the driver."""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_schema

from sparktf._spark import compat
from sparktf._spark.tasks import checked
from sparktf.cluster import preflight
from sparktf.cluster.protocol import Resources
from sparktf.columns import spark_columns
from sparktf.columns.missing import MissingRule
from sparktf.errors import SparkTFError
from sparktf.inference.predictions import has_two_classes, spark_dtype
from sparktf.inference.predictor import Predictor
from sparktf.model.saved import files
from sparktf.model.saved.trained_model import TrainedModel
from sparktf.model.signature import ColumnSpec, Output, flat_columns

_DOUBLES = T.ArrayType(T.DoubleType())
# Each model is sent to a cluster once.
_shared: WeakKeyDictionary[TrainedModel, tuple[object, Callable[[], bytes]]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class Transform:
    """The fields mean what the Params of the same names do."""

    feature_cols: ColumnSpec
    task: str = "auto"
    missing: str = "error"
    use_gpu: bool = False
    prediction_col: str = "prediction"
    probability_col: str = "probability"
    raw_prediction_col: str = "rawPrediction"

    def apply(self, trained: TrainedModel, frame: DataFrame) -> DataFrame:
        trained.check_servable()
        preflight.check_cluster(frame.sparkSession, Resources(use_gpu=self.use_gpu))
        signature = trained.signature.bound_to(self.feature_cols)
        task = signature.resolve_task(self.task)
        outputs = self._outputs(task, signature.outputs)
        _check_names_are_free(frame, [name for name, _ in outputs if name])
        names = flat_columns(self.feature_cols)
        resolved = [spark_columns.resolve(frame, name) for name in names]
        types = {name: each.type for name, each in zip(names, resolved, strict=True)}
        for feed in signature.features:
            feed.check_types(types)
        in_pairs = task == "classification" and has_two_classes(signature.outputs[0])
        result = _struct([T.DoubleType()] * 5 if in_pairs else [kind for _, kind in outputs])
        predictor = Predictor(
            trained.id,
            _fetcher(frame.sparkSession, trained),
            signature,
            tuple(names),
            MissingRule.of(self.missing, types),
            task,
            pa.struct(to_arrow_schema(result)),
            self.use_gpu,
            compat.is_local(frame.sparkSession),
        )
        predicted = compat.apply_arrow_function(
            frame.sparkSession,
            checked(predictor, libraries=False),
            [each.expression for each in resolved],
            _struct([each.spark_type for each in resolved]),
            result,
        )
        values = [predicted[field] for field in result.names]
        if in_pairs:
            values[:4] = F.array(*values[:2]), F.array(*values[2:4])
        if task == "classification":
            values[:2] = (
                F.when(values[2].isNotNull(), array_to_vector(each)) for each in values[:2]
            )
        added = zip(outputs, values, strict=True)
        return frame.select("*", *(value.alias(name) for (name, _), value in added if name))

    def _outputs(self, task: str, outputs: tuple[Output, ...]) -> list[tuple[str, T.DataType]]:
        """An empty name leaves a column out, as in Spark ML."""
        name = self.prediction_col
        if task == "classification":
            vectors = [(self.raw_prediction_col, _DOUBLES), (self.probability_col, _DOUBLES)]
            return [*vectors, (name, T.DoubleType())]
        if task == "regression":
            return [(name, T.DoubleType())]
        several = len(outputs) > 1 and name
        return [(f"{name}_{each.name}" if several else name, _type_of(each)) for each in outputs]


def _struct(kinds: list[T.DataType]) -> T.StructType:
    return T.StructType([T.StructField(f"c{index}", kind) for index, kind in enumerate(kinds)])


def _type_of(output: Output) -> T.DataType:
    kind = spark_columns.spark_type(spark_dtype(output))
    for _ in output.shape:
        kind = T.ArrayType(kind)
    return kind


def _check_names_are_free(frame: DataFrame, names: list[str]) -> None:
    for name in names:
        if spark_columns.matching(frame, name) or names.count(name) > 1:
            raise SparkTFError(
                f"The output column {name!r} already exists. Drop it, or choose other names with "
                "prediction_col, probability_col and raw_prediction_col."
            )


def _fetcher(spark: SparkSession, trained: TrainedModel) -> Callable[[], bytes]:
    cluster = compat.context_of(spark) or spark
    if trained not in _shared or _shared[trained][0] is not cluster:
        _shared[trained] = cluster, compat.share_bytes(spark, trained.packed(files.SAVED_MODEL))
    return _shared[trained][1]
