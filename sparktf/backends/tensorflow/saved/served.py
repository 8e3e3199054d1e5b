"""Runs a SavedModel for MLflow. It is copied into each logged model, and imports no sparktf."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


class Runner:
    row_error = tf.errors.InvalidArgumentError

    def __init__(self, directory: Path, about: dict[str, Any]) -> None:
        for name in about["libraries"]:  # they load operations that the model needs
            import_module(name)
        self._about, entry = about, about["entry"]
        self._model = tf.saved_model.load(str(directory / "saved_model"), entry and entry["tags"])
        self._function = entry and self._model.signatures[entry["signature"]]

    def __call__(self, values: list[Any]) -> list[np.ndarray]:
        about = self._about
        tensors = list(map(self._tensor, about["features"], values))
        inputs: Any = tensors[0] if about["input_form"] == "single" else tensors
        if about["input_form"] in ("dict", "columns"):
            inputs = dict(zip([feed["name"] for feed in about["features"]], tensors, strict=True))
        result = self._function(**inputs) if self._function else self._model.serve(inputs)
        if about["output_form"] == "dict":
            result = [result[output["name"]] for output in about["outputs"]]
        return [np.asarray(each) for each in tf.nest.flatten(result)]

    def _tensor(self, feed: dict[str, Any], values: Any) -> Any:
        if not feed["ragged"]:
            return tf.constant(values, feed["dtype"])
        inner = tuple(feed["shape"][feed["ragged_rank"] :])
        ragged = tf.ragged.constant(values, feed["dtype"], feed["ragged_rank"])
        ragged = ragged.with_flat_values(tf.reshape(ragged.flat_values, (-1, *inner)))
        return ragged if self._about["input_form"] == "columns" else ragged.to_tensor()
