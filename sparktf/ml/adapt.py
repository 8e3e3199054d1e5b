"""`sparktf.adapt`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

from pyspark.sql import DataFrame

from sparktf import _options as to
from sparktf.engine.rows import Rows
from sparktf.staging.selection import Selection
from sparktf.store.locating import resolve_store

_Layer = TypeVar("_Layer")


def adapt(
    layer: _Layer,
    frame: DataFrame,
    columns: str | Sequence[str] | Mapping[str, Any],
    *,
    missing: str = "error",
    store: str | os.PathLike[str] | None = None,
) -> _Layer:
    """Keras's `adapt` over all rows of a DataFrame, on the cluster.

    Args:
        layer: A preprocessing layer or a FeatureSpace, which is changed.
        frame: The rows to learn from.
        columns: One column, or several to put side by side. A FeatureSpace takes one for each
            feature, as a list or by the features' names.
        missing: As for `KerasEstimator`.
        store: As for `KerasEstimator`.

    Returns:
        The layer.

    Example::

        origins = sparktf.adapt(keras.layers.StringLookup(), flights, "origin")
        embedding = keras.layers.Embedding(origins.vocabulary_size(), 8)
    """
    from sparktf.adapting.layers import LayerAdaptation

    spark = to.required("frame", to.frame, frame).sparkSession
    listed = [columns] if isinstance(columns, str) else columns
    adaptation = LayerAdaptation(layer, to.required("columns", to.some_columns, listed))
    missing = to.required("missing", to.one_of("error", "skip", "keep"), missing)
    location = resolve_store(spark, to.optional("store", to.path, store))
    if adaptation.columns:
        with closing(Rows(spark, frame)) as rows:
            selection = Selection(tuple(adaptation.columns), (), missing=missing)
            adaptation.run(spark, rows.prepare(selection, location))
    adaptation.finish()
    return layer
