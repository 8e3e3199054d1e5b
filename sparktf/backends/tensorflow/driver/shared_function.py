"""A TensorFlow function of a model's columns, for a pass over staged rows."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from sparktf._spark import compat, udfs
from sparktf.backends.tensorflow.scoring.importing import import_tensorflow
from sparktf.columns.arrays import Columns
from sparktf.engine.request import Request
from sparktf.model.signature import Signature


@dataclass(frozen=True)
class SharedFunction:
    """A function of a model's columns, as a SavedModel that tasks load."""

    name: str
    fetch: Callable[[], bytes]
    signature: Signature
    # As for `transform`: TensorFlow chooses once for each of Spark's reused Python workers.
    use_gpu: bool
    is_local: bool

    @classmethod
    def of(
        cls,
        spark: SparkSession,
        function: Callable[[Any], Any],
        signature: Signature,
        use_gpu: bool = False,
    ) -> "SharedFunction":
        from sparktf.backends.tensorflow.saved import graph_files
        from sparktf.backends.tensorflow.signature.tensors import serving_spec

        packed = graph_files.packed(function, serving_spec(signature))
        fetch = udfs.share_bytes(spark, packed)
        return cls(uuid.uuid4().hex, fetch, signature, use_gpu, compat.is_local(spark))

    def __call__(self, columns: Columns) -> Any:
        import_tensorflow(self.use_gpu, self.is_local)
        from sparktf.backends.tensorflow.scoring import cache
        from sparktf.backends.tensorflow.signature import tensors

        serve = cache.load(self.name, self.fetch, lambda plain: plain, self.use_gpu, self.signature)
        return serve(tensors.converted(self.signature, columns))


def to_screen_with(
    spark: SparkSession, signature: Signature, preprocess: Any, request: Request
) -> SharedFunction | None:
    """Returns `preprocess` as a function to try on the staged rows, or None for no such pass.

    Unless rows are to be skipped, the pass only serves a better message for a `preprocess` that
    parses.
    """
    from sparktf.backends.tensorflow.signature import graphs, tensors

    if preprocess is None:
        return None
    spec = tensors.serving_spec(signature)
    if request.missing != "skip" and not graphs.parses(tensors.traced(preprocess, spec)):
        return None
    in_graph, use_gpu = tensors.in_graph(preprocess), request.resources.use_gpu
    return SharedFunction.of(spark, lambda x: tensors.preprocessed(x, in_graph), signature, use_gpu)
