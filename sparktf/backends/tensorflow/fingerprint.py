"""Tells whether two models are the same one, built in different processes."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.adapting.adaptable import LOOKUPS, without_state
from sparktf.backends.tensorflow.copying import keras_files
from sparktf.backends.tensorflow.copying.trainability import Trainability
from sparktf.backends.tensorflow.signature import graphs, tensors
from sparktf.model.keras_internals import all_layers
from sparktf.model.signature import Signature
from sparktf.model.state_access import backend_variable, weights_of

# Keras numbers names in the order of creation, and these differ with the process or the Python.
_INCIDENTAL = {"name", "module", "registered_name", "shared_object_id", "code", "build_config"}
_INCIDENTAL |= {"layers", "input_layers", "output_layers"}  # each layer is described by itself


def fingerprint(model: keras.Model, config: Mapping[str, Any]) -> str:
    """Covers the layers, their settings and the arguments of `compile`, but not the weights."""

    def settings_of(layer: keras.Layer) -> Any:
        settings = _settings(layer.get_config)
        # A lookup without a vocabulary may state its size once it has been saved and loaded.
        if isinstance(layer, LOOKUPS) and settings and without_state(layer):
            settings.pop("vocabulary_size", None)
        return settings

    return _digest(_without_bytecode(_described(model, config, settings_of)))


def fingerprint_before_format_3(
    model: keras.Model, config: Mapping[str, Any], is_from_function: bool
) -> str:
    """Those runs described a model that was given as an object by its copy from a .keras file."""
    if not is_from_function:
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            file = Path(directory, "model.keras")
            objects, trainability = keras_files.save(model, file), Trainability.of(model)
            model = keras_files.load(file, objects, optimizer_state=False)
        trainability.apply(model)
    return _digest(_described(model, config, lambda layer: _settings(layer.get_config)))


def _described(
    model: keras.Model, config: Mapping[str, Any], settings_of: Callable[[keras.Layer], Any]
) -> dict[str, Any]:
    return {
        "layers": [[type(layer).__name__, settings_of(layer)] for layer in all_layers(model)],
        "shapes": [list(weight.shape) for weight in weights_of(model)],
        "compile": _settings(model.get_compile_config),
        "config": json.dumps(config, sort_keys=True, default=str),
    }


def _without_bytecode(value: Any) -> Any:
    """A lambda's holds its file and line. What it computes shows in the run's traced steps."""
    if isinstance(value, list):
        return list(map(_without_bytecode, value))
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__lambda__":
        return "lambda"
    return {key: _without_bytecode(each) for key, each in value.items()}


def _digest(described: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()


def weights_digest(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in weights_of(model):
        values = np.asarray(backend_variable(weight).read_value())
        if values.dtype == object:
            digest.update(repr(values.tolist()).encode())
        else:
            digest.update(np.ravel(values).view(np.uint8).data)
    return digest.hexdigest()


def preprocess_fingerprint(preprocess: Any, signature: Signature) -> dict[str, str]:
    """By library version, so that an upgrade that traces it differently does not bar a resume."""
    if preprocess is None:
        return {}
    traced = tensors.traced(preprocess, tensors.serving_spec(signature))
    return {f"preprocess {tf.__version__} {keras.__version__}": graphs.digest(traced)}


def _settings(get_config: Any) -> Any:
    try:
        settings = get_config() or {}
    except Exception:  # Keras raises several kinds for what no config can hold
        return None
    # The default of jit_compile depends on the driver's hardware.
    return _essential({key: settings[key] for key in settings if key != "jit_compile"})


def _essential(value: Any) -> Any:
    if isinstance(value, Mapping):
        kept = [key for key in value if key not in _INCIDENTAL and value[key] is not None]
        return {str(key): _essential(value[key]) for key in kept}
    if isinstance(value, list | tuple):
        return [_essential(each) for each in value]
    return value if isinstance(value, str | int | float | None) else type(value).__name__
