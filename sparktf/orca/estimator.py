"""Orca's Estimator: one Keras model at the driver, which the engine trains call by call."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf import _options as to
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.driver.evaluation import Evaluator
from sparktf.backends.tensorflow.signature import planning
from sparktf.columns.in_memory import Roles
from sparktf.engine.evaluation import evaluate_with
from sparktf.engine.fitting import Fit
from sparktf.engine.request import FitRequest, Request
from sparktf.engine.rows import Rows
from sparktf.errors import SparkTFError
from sparktf.model.keras_versions import is_compiled
from sparktf.model.libraries import is_a, overrides
from sparktf.orca import context, inputs, model_files, prediction
from sparktf.orca.datasets import Batched, Extent
from sparktf.orca.held_model import HeldModel
from sparktf.store.locating import locate, locate_for_writing, resolve_store
from sparktf.store.location import Location

_Path = str | os.PathLike[str]


class Estimator:
    """Holds one Keras model, and trains it on the cluster. Make it with `from_keras`.

    Example::

        estimator = Estimator.from_keras(model_creator=build, workers_per_node=2)
        estimator.fit(frame, epochs=5, feature_cols=["features"], label_cols=["label"])
        estimator.save("lenet")
    """

    def __init__(self, held: HeldModel | None, config: dict[str, Any], per_node: int) -> None:
        self._loaded, self._config, self._workers_per_node = held, config, per_node
        is_zoos_form = held is not None and held.create is None
        self._score_prefix = "" if is_zoos_form else "validation_"

    @classmethod
    def from_keras(
        cls,
        keras_model: keras.Model | None = None,
        *,
        model_creator: Callable[[dict[str, Any]], keras.Model] | None = None,
        config: Mapping[str, Any] | None = None,
        workers_per_node: int = 1,
        backend: str = "spark",
        **unknown: Any,
    ) -> "Estimator":
        """Makes an Estimator from a compiled model, or from a function that makes one.

        With neither, call `load`.

        Args:
            keras_model: A compiled model, which `fit` changes.
            model_creator: A function of `config` that returns a compiled model.
            config: For `model_creator` and for data functions.
            workers_per_node: Workers on each executor, which share its cores.
            backend: Only "spark".
        """
        to.refuse_unknown(cls.from_keras, unknown)
        workers_per_node = to.required("workers_per_node", to.whole(1), workers_per_node)
        to.optional("backend", to.one_of("spark"), backend)
        config = to.optional("config", to.dictionary, config) or {}
        if keras_model is not None and model_creator is not None:
            raise SparkTFError("Give keras_model or model_creator, not both.")
        create = None
        if model_creator is not None:
            if is_a(model_creator, "Model") or not callable(model_creator):
                raise SparkTFError("model_creator must be a function. Give a model as keras_model.")
            create = partial(model_creator, config)
            keras_model = create()
        elif keras_model is None:
            return cls(None, config, workers_per_node)
        if not is_a(keras_model, "Model"):
            what = "model_creator must return" if create else "keras_model must be"
            raise SparkTFError(f"{what} a Keras model, not {type(keras_model).__name__}.")
        return cls(HeldModel(keras_model, create), config, workers_per_node)

    def fit(
        self,
        data: Any,
        epochs: int = 1,
        batch_size: int = 32,
        *,
        steps_per_epoch: int | None = None,
        validation_data: Any = None,
        validation_steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        class_weight: Mapping[int, float] | None = None,
        feature_cols: Any = None,
        label_cols: Any = None,
        data_config: Mapping[str, Any] | None = None,
        verbose: int = 1,
        **unknown: Any,
    ) -> dict[str, list[Any]]:
        """Trains on from the present weights and optimizer.

        Args:
            data: A Spark or pandas DataFrame, arrays, a list of shards, a `tf.data.Dataset`, or a
                function of `config` and `batch_size` that returns one.
            epochs: How many epochs to train for.
            batch_size: Rows for each update, over all workers together.
            steps_per_epoch: Needed for an endless dataset.
            validation_data: Of the same kinds as `data`.
            validation_steps: How many of its batches to use.
            callbacks: Keras callbacks.
            class_weight: A weight for each class index.
            feature_cols: For a DataFrame, the inputs' columns.
            label_cols: For a DataFrame, the labels' columns.
            data_config: More entries for the `config` that a data function gets.
            verbose: 0 is silent.

        Returns:
            Each metric's value in each epoch.
        """
        to.refuse_unknown(self.fit, unknown)
        epochs = to.required("epochs", to.whole(1), epochs)
        batch_size = to.required("batch_size", to.whole(1), batch_size)
        steps = to.optional("steps_per_epoch", to.whole(1), steps_per_epoch)
        validation_steps = to.optional("validation_steps", to.whole(1), validation_steps)
        if validation_steps and validation_data is None:
            raise SparkTFError("validation_steps has no effect without validation_data.")
        self._held.check_can_train()
        read = partial(self._input, _roles(feature_cols, label_cols), batch_size, data_config)
        training = read(data, Extent("steps_per_epoch", steps, epochs))
        validation = None
        if validation_data is not None:
            validation = read(validation_data, Extent("validation_steps", validation_steps))
        source = inputs.FitInputs(training, None, validation, validation_steps)
        request = FitRequest(
            model=self._held.for_workers(),
            epochs=epochs,
            steps_per_epoch=steps,
            callbacks=to.optional("callbacks", to.objects, callbacks) or (),
            class_weight=to.optional("class_weight", to.class_weights, class_weight),
            wants_state=True,
            **self._request_fields(training.roles, batch_size, verbose),
        )
        with closing(Rows(context.session(), source)) as rows:
            result = Fit(rows, request).run()
        assert result.state is not None
        self._held.take(result.state, result.trained.signature)
        return result.history

    def evaluate(
        self,
        data: Any,
        batch_size: int = 32,
        num_steps: int | None = None,
        *,
        feature_cols: Any = None,
        label_cols: Any = None,
        data_config: Mapping[str, Any] | None = None,
        verbose: int = 1,
        **unknown: Any,
    ) -> dict[str, Any]:
        """Computes the loss and the metrics on the cluster.

        Args:
            data: As for `fit`, like the other arguments.
            num_steps: How many batches to use.

        Returns:
            A dict, with keys like "validation_loss" after a `model_creator` and like "loss" after a
            `keras_model`.
        """
        to.refuse_unknown(self.evaluate, unknown)
        batch_size = to.required("batch_size", to.whole(1), batch_size)
        extent = Extent("num_steps", to.optional("num_steps", to.whole(1), num_steps))
        given = self._input(_roles(feature_cols, label_cols), batch_size, data_config, data, extent)
        request = Request(**self._request_fields(given.roles, batch_size, verbose))
        own = self._held.for_workers()
        source, copy = ModelSource.with_model(own, {})
        if not is_compiled(self._held.model):
            raise SparkTFError("The model is not compiled, so it has no loss to evaluate.")
        with closing(Rows(context.session(), inputs.FitInputs(given, extent.steps))) as rows:
            staged = rows.prepare(request.selection, resolve_store(rows.spark, None))
            signature = planning.plan_training(source, copy, request.feature_cols, None, staged)
            model = own if source.snapshot else copy
            logs = evaluate_with(Evaluator(source, model, signature), rows, request)
        return {self._score_prefix + name: value for name, value in logs.items()}

    def predict(
        self,
        data: Any,
        batch_size: int = 32,
        *,
        steps: int | None = None,
        feature_cols: Any = None,
        data_config: Mapping[str, Any] | None = None,
        **unknown: Any,
    ) -> Any:
        """Scores rows: a Spark DataFrame on the cluster, and other data at the driver.

        Args:
            data: As for `fit`, like the other arguments.
            steps: How many batches of a dataset to use.

        Returns:
            A DataFrame, a dict or shards with "prediction" added. For other data, arrays.
        """
        to.refuse_unknown(self.predict, unknown)
        roles = _roles(feature_cols, None)
        batch_size = to.required("batch_size", to.whole(1), batch_size)
        if _is_pipeline(data):
            batched = self._batched(data, roles, batch_size, data_config)
            batched.first()
            extent = Extent("steps", to.optional("steps", to.whole(1), steps))
            return prediction.on_dataset(self._held, batched.limited(extent), batch_size)
        if steps is not None:
            raise SparkTFError("steps is only for a tf.data.Dataset or a creator function.")
        if to.is_spark_frame(data):
            return prediction.on_spark(self._held, data, inputs.required(roles))
        if inputs.is_shard_collection(data, roles):
            return [prediction.on_shard(self._held, each, roles, batch_size) for each in data]
        return prediction.on_shard(self._held, data, roles, batch_size)

    def get_model(self) -> keras.Model:
        """Returns the Estimator's own model, not a copy: `fit` changes it, and goes on from it."""
        return self._held.model

    def save(self, filepath: _Path, *, save_format: str | None = None, **unknown: Any) -> None:
        """Saves the model, to a path or URI.

        It is a SavedModel, unless `save_format` or the name's ending says "h5" or "keras".
        """
        to.refuse_unknown(self.save, unknown)
        model_files.save(self._held, _location(filepath, locate_for_writing), save_format)

    save_keras_model = save  # Zoo's name

    def load(
        self, filepath: _Path, custom_objects: Mapping[str, Any] | None = None, **unknown: Any
    ) -> None:
        """Takes up a saved model, with its optimizer."""
        to.refuse_unknown(self.load, unknown)
        self._loaded = model_files.load(self._loaded, _location(filepath), custom_objects or {})

    def save_weights(self, filepath: _Path, **unknown: Any) -> None:
        """Writes the weights as one HDF5 file, to a path or URI."""
        to.refuse_unknown(self.save_weights, unknown)
        model_files.save_weights(self._held.model, _location(filepath, locate_for_writing))

    def load_weights(self, filepath: _Path, **unknown: Any) -> None:
        """Reads a file that `save_weights` wrote."""
        to.refuse_unknown(self.load_weights, unknown)
        model_files.load_weights(self._held.model, _location(filepath))

    def shutdown(self) -> None:
        """Has nothing to release, because workers live only during a call. The model stays."""

    @property
    def _held(self) -> HeldModel:
        if self._loaded is None:
            raise SparkTFError(
                "There is no model. Give from_keras a model_creator, or call load()."
            )
        return self._loaded

    def _input(
        self, roles: Roles | None, batch_size: int, data_config: Any, data: Any, extent: Extent
    ) -> inputs.Input:
        if _is_pipeline(data):
            return self._batched(data, roles, batch_size, data_config).as_input(extent)
        if to.is_spark_frame(data):
            return inputs.SparkFrame(data, inputs.required(roles))
        return inputs.from_shards(data, roles)

    def _batched(self, data: Any, roles: Roles | None, batch_size: int, more: Any) -> Batched:
        inputs.refuse_columns(roles)
        config = self._config | (to.optional("data_config", to.dictionary, more) or {})
        return Batched.of(data, config, batch_size, self._held.model)

    def _request_fields(self, roles: Roles, batch_size: int, verbose: int) -> dict[str, Any]:
        model = self._held.model
        has_loss = getattr(model, "loss", None) is not None
        if has_loss and not roles.label_cols and not overrides(model, "train_step"):
            raise SparkTFError(
                "The model's loss needs labels, and the data has none. Give label_cols for a "
                "DataFrame, and (x, y) or {'x': x, 'y': y} otherwise."
            )
        return {
            **vars(roles),
            "batch_size": batch_size,
            "resources": context.resources(context.session(), self._workers_per_node),
            "verbose": to.optional("verbose", to.verbosity, 1 if verbose == "auto" else verbose),
        }


def _is_pipeline(data: Any) -> bool:
    return isinstance(data, tf.data.Dataset) or callable(data)


def _roles(feature_cols: Any, label_cols: Any) -> Roles | None:
    if feature_cols is None and label_cols is None:
        return None
    if feature_cols is None:
        raise SparkTFError("label_cols needs feature_cols too.")
    features = to.optional("feature_cols", to.some_columns, feature_cols)
    return Roles(features, to.optional("label_cols", to.columns, label_cols) or [])


def _location(path: Any, find: Callable[[str], Location] = locate) -> Location:
    return find(to.required("filepath", to.path, path or None))
