"""Layers that several sub-models share, as two towers share an Embedding.

Keras saves such a layer's weights once, but makes a layer for each sub-model when it loads, and
then finds no weights for the second.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import keras

Config = dict[str, Any]
Place = tuple[str, ...]  # the names of the sub-models that lead to a layer, and its own

_GRAPHS = ("Functional", "Sequential")
_MARK = "shared_object_id"  # on each of a layer's configs but the first


def take_from(config: Config) -> dict[Place, Place]:
    """Maps each repeat of a layer to its first place, and removes Keras's marks from `config`."""
    firsts: defaultdict[tuple[str, str], list[Place]] = defaultdict(list)
    marked: dict[int, Place] = {}
    repeats = {}
    for place, layer in _layer_configs(config):
        mark, alike = layer.pop(_MARK, None), firsts[layer["class_name"], place[-1]]
        if any(place[:length] in repeats for length in range(len(place))):
            continue
        if mark in marked:
            repeats[place] = marked[mark]
        elif mark is not None and len(alike) == 1:
            repeats[place] = marked[mark] = alike[0]
        else:
            alike.append(place)
    return repeats


def are_marked(config: Any) -> bool:
    """Whether a model's config holds some layer twice, in any kind of model."""
    if isinstance(config, list):
        return any(map(are_marked, config))
    if not isinstance(config, dict):
        return False
    is_layer = isinstance(config.get("config"), dict) and "trainable" in config["config"]
    return (is_layer and _MARK in config) or any(map(are_marked, config.values()))


def tied(model: keras.Model, repeats: dict[Place, Place]) -> keras.Model:
    """Returns an uncompiled model in which each repeat is the layer from its first place.

    `model` has a layer of its own in each place.
    """
    firsts = {id(_at(model, place)): _at(model, first) for place, first in repeats.items()}
    rebuilt: dict[int, keras.Model] = {}

    def choose(layer: Any) -> Any:
        layer = firsts.get(id(layer), layer)
        if _is_graph(layer) and id(layer) not in rebuilt:
            rebuilt[id(layer)] = _with_layers(layer, choose)
        return rebuilt.get(id(layer), layer)

    return choose(model)


def _layer_configs(config: Config, place: Place = ()) -> Iterator[tuple[Place, Config]]:
    if config["class_name"] not in _GRAPHS:
        return
    for layer in config["config"]["layers"]:
        if layer["class_name"] != "InputLayer" and "trainable" in layer["config"]:
            own = (*place, layer["config"].get("name", ""))
            yield own, layer
            yield from _layer_configs(layer, own)


def _at(model: keras.Model, place: Place) -> keras.Layer:
    return _at(model.get_layer(place[0]), place[1:]) if place else model


def _is_graph(layer: Any) -> bool:
    return isinstance(layer, keras.Model) and type(layer).__name__ in _GRAPHS


def _with_layers(model: keras.Model, choose: Callable[[Any], Any]) -> keras.Model:
    return keras.models.clone_model(model, clone_function=choose)
