"""Builds the layers of a copy that only a first call built in the original.

If a `build` method made such a layer, Keras loads it unbuilt and drops its weights without a word.
"""

import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from sparktf.backends.tensorflow.copying.custom_objects import compile_again
from sparktf.errors import SparkTFError
from sparktf.model import tasks
from sparktf.model.keras_internals import all_layers, is_keras_own, own_layers
from sparktf.model.keras_versions import declared_input
from sparktf.model.libraries import is_a, is_legacy


def restore(model: keras.Model, keras_file: Path) -> None:
    if not _has_dropped_weights(model, keras_file):
        return
    with suppress(Exception):  # the input's type is a guess
        tf.function(model, autograph=False).get_concrete_function(_input_spec(model))
    if _has_dropped_weights(model, keras_file):
        unbuilt = [layer.name for layer in all_layers(model) if not layer.built]
        raise SparkTFError(
            f"Keras cannot load the weights of {unbuilt}, because the build() that makes these "
            "layers does not build them. Call their own build() there, or make them in __init__. "
            "A subclassed model that takes text or has a FeatureSpace must come from a function."
        )
    if model.compiled:  # the optimizer was built for too few weights
        compile_again(model)
        if model.optimizer is not None and not model.optimizer.built:
            model.optimizer.build(model.trainable_weights)
    model.load_weights(keras_file)


def built_without_a_shape(model: keras.Model) -> list[str]:
    """The names of the layers that Keras would load unbuilt, such as a task's preprocessor."""
    own = [each for each in all_layers(model) if each.built and not is_keras_own(type(each))]
    return [each.name for each in own if not each.weights and each.get_build_config() is None]


def build_without_a_shape(model: keras.Model, names: list[str]) -> None:
    for layer in all_layers(model):
        if layer.name in names and not layer.built:
            with suppress(Exception):  # its first call builds it then
                layer.build(None)


def build_record(layer: keras.Layer) -> dict[str, Any]:
    """Returns the build configs of a layer and its inner layers, for `build_from_record`.

    They are plain data.
    """
    config = keras.saving.serialize_keras_object(layer.get_build_config())
    return {"config": config, "layers": [build_record(each) for each in own_layers(layer)]}


def build_from_record(layer: keras.Layer, record: dict[str, Any]) -> None:
    if is_legacy(layer) and is_a(layer, "Sequential"):  # its `build` would fix its input as floats
        layer.built = layer.built or bool(record["config"])
    elif record["config"] and not layer.built:
        layer.build_from_config(keras.saving.deserialize_keras_object(record["config"]))
    # A Sequential has gained an InputLayer in the original alone, if it is still unbuilt here.
    for inner, its_record in zip(own_layers(layer)[::-1], record["layers"][::-1], strict=False):
        build_from_record(inner, its_record)


def _has_dropped_weights(model: keras.Model, keras_file: Path) -> bool:
    # A task's preprocessor has no weights, and is built by its first call.
    own = getattr(model, "preprocessor", None) if tasks.is_task(model) else None
    weightless = all_layers(own) if is_a(own, "Layer") else []
    if not model.built or all(each.built or each in weightless for each in all_layers(model)):
        return False
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        with zipfile.ZipFile(keras_file) as archive:
            saved = _counts(archive.extract("model.weights.h5", directory))
        model.save_weights(own := f"{directory}/own.weights.h5")
        return any(saved.get(part) and not count for part, count in _counts(own).items())


def _counts(weights_file: str) -> dict[str, int]:
    """How many arrays the file has for each part of the model."""
    names: list[str] = []
    with h5py.File(weights_file) as content:
        content.visit(names.append)
        return {name: len(content[name]) for name in names if name.endswith("/vars")}


def _input_spec(model: keras.Model) -> Any:
    if (declared := declared_input(model)) is not None:
        return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), declared)
    return _specs_of(model.get_build_config()["input_shape"])


def _specs_of(shapes: Any) -> Any:
    if isinstance(shapes, dict):
        return {name: _specs_of(each) for name, each in shapes.items()}
    if all(isinstance(size, int | None) for size in shapes):
        return tf.TensorSpec([None, *shapes[1:]])
    return [_specs_of(each) for each in shapes]
