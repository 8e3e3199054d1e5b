"""Keras's preprocessing layers that have `adapt`: which lack their state, and how they get it.

A state is plain data. TextVectorization and FeatureSpace keep theirs in layers within them.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from sparktf.errors import SparkTFError
from sparktf.model import preprocessing_internals
from sparktf.model.keras_internals import all_layers, layers_before

State = dict[str, Any]

LOOKUPS = (keras.layers.StringLookup, keras.layers.IntegerLookup)
KINDS = (*LOOKUPS, keras.layers.Normalization, keras.layers.Discretization)
ADVICE = "Set adapt=True, or call sparktf.adapt(layer, frame, columns) before you build the model."


def without_state(root: keras.Layer) -> list[keras.Layer]:
    return [each for each in all_layers(root) if isinstance(each, KINDS) and lacks_state(each)]


def lacks_state(layer: keras.Layer) -> bool:
    if isinstance(layer, LOOKUPS):
        return not preprocessing_internals.has_vocabulary(layer)
    if isinstance(layer, keras.layers.Discretization):
        return layer.num_bins is not None and not layer.bin_boundaries
    if layer.input_mean is not None:
        return False
    if not layer.built:
        return True
    return not np.any(layer.adapt_mean.numpy()) and bool(np.all(layer.adapt_variance.numpy() == 1))


def described(layer: keras.Layer, root: keras.Layer) -> str:
    """Names a layer as the user knows it. A TextVectorization's lookup goes by its owner's name."""
    for each in all_layers(root):
        if isinstance(each, keras.layers.TextVectorization) and layer in all_layers(each):
            layer = each
    return f"{type(layer).__name__} {layer.name!r}"


def report_missing_state(
    layers: list[keras.Layer], root: keras.Layer, advice: str = ADVICE, is_trained: bool = False
) -> None:
    """Raises for the first of these unadapted layers that needs its state.

    Without its state a Normalization passes on raw values, which a trained model expects.
    """
    for layer in layers:
        if isinstance(layer, keras.layers.Normalization):
            if is_trained or _follows_rescaling(layer):
                continue
            advice += " To pass on raw values, make it with mean=0 and variance=1."
        raise SparkTFError(f"{described(layer, root)} has not been adapted. {advice}")


def _follows_rescaling(layer: keras.Layer) -> bool:
    """Tells whether a layer takes the output of a Rescaling.

    The Normalization of Keras's own EfficientNet does, and only pretrained weights fill it.
    """
    return any(isinstance(each, keras.layers.Rescaling) for each in layers_before(layer))


def stand_in(layer: keras.Layer) -> State:
    """Returns a made-up state with which the layer can be traced."""
    if isinstance(layer, keras.layers.Discretization):
        return {"boundaries": list(map(float, range(layer.num_bins - 1)))}
    if not isinstance(layer, LOOKUPS):
        return {}
    token = "stand-in" if isinstance(layer, keras.layers.StringLookup) else 2**30 + 7
    return {"vocabulary": [token], "idf": [1.0] if layer.output_mode == "tf_idf" else None}


def give_states(root: keras.Layer, states: Mapping[int, State]) -> None:
    """Gives layers their states. The keys are positions in `without_state(root)`."""
    layers = without_state(root)
    if len(layers) != len(states):
        raise SparkTFError("The `model` function must build the same layers each time.")
    for position, state in states.items():
        give_state(layers[position], state)
    for space in all_layers(root):
        if isinstance(space, keras.utils.FeatureSpace) and set(layers) & set(all_layers(space)):
            preprocessing_internals.finish_feature_space(space)


def fragile_states(root: keras.Layer) -> dict[str, State]:
    """Returns the states that a .keras file may lose, by the position of their layers.

    The file holds them only in a config, which a layer that is made in __init__ ignores.
    """
    states: dict[str, State] = {}
    for at, layer in enumerate(each for each in all_layers(root) if isinstance(each, KINDS)):
        if (
            isinstance(layer, keras.layers.Discretization)
            and layer.num_bins
            and layer.bin_boundaries
        ):
            states[str(at)] = {"boundaries": list(map(float, layer.bin_boundaries))}
        elif isinstance(layer, LOOKUPS) and (
            learned := preprocessing_internals.learned_in_config(layer)
        ):
            states[str(at)] = {"vocabulary": learned[0], "idf": learned[1]}
    return states


def restore_fragile(root: keras.Layer, states: Mapping[str, State]) -> None:
    for at, layer in enumerate(each for each in all_layers(root) if isinstance(each, KINDS)):
        if str(at) in states and lacks_state(layer):
            give_state(layer, states[str(at)])


def give_state(layer: keras.Layer, state: State) -> None:
    if "boundaries" in state:
        layer.bin_boundaries = list(state["boundaries"])
    elif "vocabulary" in state:
        _give_vocabulary(layer, state["vocabulary"], state["idf"])
    elif "mean" in state:
        if not layer.built:
            layer.build(tuple(state["input_shape"]))
        layer.adapt_mean.assign(np.reshape(state["mean"], layer.adapt_mean.shape))
        layer.adapt_variance.assign(np.reshape(state["variance"], layer.adapt_mean.shape))
        layer.finalize_state()


def _give_vocabulary(layer: keras.Layer, tokens: list[Any], idf: list[float] | None) -> None:
    # A .keras file holds it as lines of text, and fails on padded TF-IDF weights.
    lines = list(map(str, tokens))
    fits_in_file = "\n".join(lines).splitlines() == lines and idf is None
    in_config = not fits_in_file or layer.input_vocabulary is not None
    preprocessing_internals.set_vocabulary(layer, tokens, idf, in_config)
