"""Tells whether two models are the same one, built in different processes."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from sparktf.model.adaptable import LOOKUPS, without_state
from sparktf.model.keras_internals import all_layers
from sparktf.model.state_access import view_of, weights_of

# Keras numbers names in the order of creation, and these differ with the process or the Python.
_INCIDENTAL = {"name", "module", "registered_name", "shared_object_id", "code", "build_config"}
_INCIDENTAL |= {"layers", "input_layers", "output_layers"}  # each layer is described by itself


def fingerprint(model: keras.Model, config: Mapping[str, Any]) -> str:
    """Returns a digest of the layers, their settings and `compile`'s arguments, but no weights."""

    def settings_of(layer: keras.Layer) -> Any:
        if type(layer).__name__ == "TorchModuleWrapper":  # its config is a pickle, with the weights
            return repr(layer.module)
        settings = settings_from(layer.get_config)
        # A lookup without a vocabulary may state its size once it has been saved and loaded.
        if isinstance(layer, LOOKUPS) and settings and without_state(layer):
            settings.pop("vocabulary_size", None)
        return settings

    return digest_of(_without_bytecode(described(model, config, settings_of)))


def described(
    model: keras.Model, config: Mapping[str, Any], settings_of: Callable[[keras.Layer], Any]
) -> dict[str, Any]:
    return {
        "layers": [[type(layer).__name__, settings_of(layer)] for layer in all_layers(model)],
        "shapes": [list(weight.shape) for weight in weights_of(model)],
        "compile": settings_from(model.get_compile_config),
        "config": json.dumps(config, sort_keys=True, default=str),
    }


def _without_bytecode(value: Any) -> Any:
    """Replaces each lambda in a config by a word, since its bytecode holds its file and line.

    What a lambda computes shows in the run's traced steps.
    """
    if isinstance(value, list):
        return list(map(_without_bytecode, value))
    if not isinstance(value, dict):
        return value
    if value.get("class_name") == "__lambda__":
        return "lambda"
    return {key: _without_bytecode(each) for key, each in value.items()}


def digest_of(description: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def weights_digest(model: keras.Model) -> str:
    digest = hashlib.sha256()
    for weight in weights_of(model):
        values = view_of(weight)
        if values.dtype == object:
            digest.update(repr(values.tolist()).encode())
        else:
            digest.update(np.ravel(values).view(np.uint8).data)
    return digest.hexdigest()


def settings_from(get_config: Any) -> Any:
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
