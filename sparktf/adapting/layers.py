"""Adapts one layer, which belongs to no model yet, to some columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras
from pyspark.sql import SparkSession

from sparktf import _backend
from sparktf.adapting import job
from sparktf.adapting.choosing import summary_for
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model import adaptable, preprocessing_internals
from sparktf.model.signature import ColumnSpec, Signature, assign, candidates
from sparktf.model.signature.targets import check_feed
from sparktf.staging.tables import Prepared

_KINDS = (*adaptable.KINDS, keras.layers.TextVectorization)


class LayerAdaptation:
    def __init__(self, layer: Any, columns: ColumnSpec) -> None:
        self._root = layer
        if isinstance(layer, keras.utils.FeatureSpace):
            layers = dict(layer.preprocessors)
            groups = assign(columns, list(layers), "dict", "`columns`", "feature")
            self._columns = dict(zip(layers, groups, strict=True))
            adapted = preprocessing_internals.adapted_features(layer)
            self._layers = {name: layers[name] for name in adapted}
        elif isinstance(columns, Mapping):
            raise SparkTFError("`columns` must be a list. Only a FeatureSpace takes a dict.")
        else:
            self._layers, self._columns = {"input": layer}, {"input": tuple(columns)}
        for each in self._layers.values():
            if not isinstance(each, _KINDS):
                names = ", ".join(kind.__name__ for kind in _KINDS)
                raise SparkTFError(
                    f"sparktf.adapt takes one of {names} and FeatureSpace, not "
                    f"{type(each).__name__}. For a whole model, set adapt=True on the estimator."
                )

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each for name in self._layers for each in self._columns[name]))

    def run(self, spark: SparkSession, data: Prepared) -> None:
        feeds = tuple(self._feed(name, layer, data) for name, layer in self._layers.items())
        signature = Signature(feeds, "columns")
        backend = _backend.module("driver.adaptation")
        function, found = backend.observer_of_columns(spark, self._layers, signature)
        summaries = [
            summary_for(layer, adaptable.described(layer, self._root), given)
            for layer, given in found
        ]
        states = job.find_states(spark, TablePass(data.training), function, summaries)
        for (layer, _), state in zip(found, states, strict=True):
            adaptable.give_state(layer, state)

    def finish(self) -> None:
        if isinstance(self._root, keras.utils.FeatureSpace):
            preprocessing_internals.finish_feature_space(self._root)

    def _feed(self, name: str, layer: keras.Layer, data: Prepared) -> Feed:
        columns = self._columns[name]
        own = candidates.own_feed(layer.name, columns, data)
        shape, dtype = own.shape, keras.config.floatx()
        if isinstance(layer, keras.layers.Normalization):
            shape = (
                preprocessing_internals.normalized_shape(layer) or shape or (1,) * len(layer.axis)
            )
        elif isinstance(layer, keras.layers.IntegerLookup):
            dtype = "int64"
        elif not isinstance(layer, keras.layers.Discretization):
            dtype = "string"
        feed = replace(own, dtype=dtype, shape=shape, ragged=None in shape)
        check_feed(feed, data)
        return replace(feed, name=name)
