"""LoRA, which a .keras file would merge into the weights that it adapts, or forget."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import keras

from sparktf.model.keras_internals import all_layers
from sparktf.model.state_access import weights_of

# The attributes about LoRA of the layers that have some, by each layer's position.
Settings = Mapping[str, Mapping[str, Any]]


def factors_of(model: keras.Model) -> list[keras.Variable]:
    return [each for each in weights_of(model) if each.name.startswith("lora_")]


def settings_of(model: keras.Model) -> Settings:
    """Returns the attributes about LoRA of each layer that has some, by the layer's position.

    A backbone's are among them: it notes which of its layers are adapted.
    """
    found = {}
    for at, layer in enumerate(all_layers(model) if _adapted_layers(model) else ()):
        own = {name: value for name, value in vars(layer).items() if "lora" in name}
        lists = {name: list(x) for name, x in own.items() if isinstance(x, list) and _is_plain(*x)}
        found[str(at)] = lists | {name: x for name, x in own.items() if _is_plain(x)}
    return {at: own for at, own in found.items() if any(own.values())}


def enable(model: keras.Model, settings: Settings) -> None:
    layers = all_layers(model)
    for at, own in settings.items():
        layer = layers[int(at)]
        if own.get("lora_enabled") and not layer.lora_enabled:
            layer.enable_lora(own["lora_rank"])
        for name, value in own.items():
            setattr(layer, name, value)


@contextmanager
def switched_off(model: keras.Model) -> Iterator[None]:
    """Switches LoRA off, so that a file saved meanwhile has the weights without the factors."""
    layers = _adapted_layers(model)
    try:
        for layer in layers:
            layer.lora_enabled = False
        yield
    finally:
        for layer in layers:
            layer.lora_enabled = True


def _adapted_layers(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in all_layers(model) if getattr(layer, "lora_enabled", False)]


def _is_plain(*values: object) -> bool:
    return all(isinstance(each, int | float | str) for each in values)
