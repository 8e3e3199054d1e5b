"""A model as a SQL function, which learns its arguments' types only from the first batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_schema

from sparktf._spark import sql_functions
from sparktf._spark.tasks import checked
from sparktf.backends.trained import Trained
from sparktf.columns import arrays
from sparktf.columns.arrays import ColumnType
from sparktf.columns.spark_columns import column_type
from sparktf.errors import SparkTFError
from sparktf.inference.predictor import Predictor
from sparktf.inference.transform import Transform, type_of
from sparktf.staging import stored_types


def register(spark: SparkSession, name: str, transform: Transform, trained: Trained) -> None:
    if transform.window:
        raise SparkTFError(
            "A SQL function sees one row at a time, and a model with `window` needs each row's "
            'history. Query model.transform(frame).createOrReplaceTempView("name") instead.'
        )
    predictor, result = transform.predictor(spark, trained)
    outputs, kinds = predictor.signature.outputs, [field.dataType for field in result]
    if predictor.task == "raw":
        kinds = [type_of(output, text=T.StringType()) for output in outputs]
    elif predictor.task == "classification":
        last = kinds[-2:] if outputs[0].classes else kinds[-1:]
        kinds = [*(T.ArrayType(T.DoubleType()) for _ in predictor.vectors), *last]
    names = transform.added_names(predictor.task, outputs)
    pairs = zip(names, kinds, strict=True)
    struct = T.StructType([T.StructField(each, kind) for each, kind in pairs if each])
    function = _Function(name, predictor, tuple(names), pa.struct(to_arrow_schema(struct)))
    sql_functions.register(
        spark, name, checked(function, libraries=False), struct, predictor.signature.is_random
    )


@dataclass(frozen=True)
class _Function:
    name: str
    predictor: Predictor
    names: tuple[str, ...]  # of the output columns; empty for one that is left out
    result: pa.StructType

    def __call__(self, batches: Iterator[Sequence[pa.Array]]) -> Iterator[pa.StructArray]:
        first = next(batches, None)
        if first is None:
            return
        columns = self.predictor.columns
        if len(first) != len(columns):
            raise SparkTFError(
                f"{self.name} takes {len(columns)} arguments, {', '.join(columns)}, and got "
                f"{len(first)}."
            )
        predictor = self.predictor.for_types(list(map(self._type_of, columns, first)))
        structs = (
            pa.StructArray.from_arrays(list(map(_plain, batch)), columns)
            for batch in chain([first], batches)
        )
        yield from map(self._named, predictor(structs))

    def _type_of(self, name: str, array: pa.Array) -> ColumnType:
        if arrays.is_vector(array) and array.type.get_field_index("indices") >= 0:
            return ColumnType("float64", 1)
        if pa.types.is_null(array.type):
            feeds = self.predictor.signature.features
            is_text = any(name in feed.columns and feed.dtype == "string" for feed in feeds)
            return ColumnType("string" if is_text else "float64")
        return column_type(name, stored_types.to_spark(array.type))

    def _named(self, predicted: pa.StructArray) -> pa.StructArray:
        fields = self.predictor.output_columns(predicted)
        kept = [field for name, field in zip(self.names, fields, strict=True) if name]
        typed = [field.cast(kind.type) for field, kind in zip(kept, self.result, strict=True)]
        return pa.StructArray.from_arrays(typed, fields=list(self.result))


def _plain(array: pa.Array) -> pa.Array:
    """Returns the array with its dates and timestamps as numbers."""
    kind = None if arrays.is_vector(array) else stored_types.common([array.type])
    return array if kind is None else stored_types.converted(array, kind)
