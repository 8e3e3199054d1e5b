"""The private names of Keras's preprocessing layers, through which sparktf adapts them."""

from typing import Any

import keras
import numpy as np

from sparktf.model.private_names import find

# Keras's lookups are TensorFlow's on every backend. This imports it on first use.
_tensorflow = find("keras.src.utils.module_utils:tensorflow")


def has_vocabulary(lookup: keras.Layer) -> bool:
    with _tensorflow.init_scope():
        return bool(lookup.lookup_table.size())


def encoding_of(lookup: keras.Layer) -> str:
    return str(getattr(lookup, "encoding", "utf-8"))


def set_vocabulary(
    lookup: keras.Layer, tokens: list[Any], idf: list[float] | None, in_config: bool
) -> None:
    """Sets a lookup's vocabulary. With `in_config`, it counts as given to the constructor."""
    if not has_vocabulary(lookup):  # a copy of an empty TextVectorization takes its size as final
        lookup._frozen_vocab_size = None
    lookup.set_vocabulary(_as_the_layer_gets_them(lookup, tokens), idf_weights=idf)
    if in_config:
        lookup.input_vocabulary = np.array(tokens, object)
        lookup.input_idf_weights = None if idf is None else np.array(idf)
        lookup._has_input_vocabulary = lookup._sparktf_learned = True


def _as_the_layer_gets_them(lookup: keras.Layer, tokens: list[Any]) -> Any:
    """Returns the tokens in a form that the lookup stores with the bytes that its input has.

    Given a list, Keras would encode each text as UTF-8 and drop the zeros at its end.
    """
    if lookup.vocabulary_dtype != "string":
        return tokens
    encoded = [each.encode(encoding_of(lookup)) for each in tokens]
    is_safe = encoded == [each.rstrip("\0").encode() for each in tokens]
    return tokens if is_safe else np.array(encoded, object)


def learned_in_config(lookup: keras.Layer) -> tuple[list[Any], list[float] | None] | None:
    """Returns the tokens and IDF weights that `set_vocabulary` has put in the config, if any."""
    if not getattr(lookup, "_sparktf_learned", False):
        return None
    idf = lookup.input_idf_weights
    return lookup.input_vocabulary.tolist(), None if idf is None else idf.tolist()


def tokenized(vectorization: keras.Layer, texts: Any) -> tuple[keras.Layer, Any]:
    """Returns a TextVectorization's lookup, and what that gets for the texts."""
    return vectorization._lookup_layer, vectorization._preprocess(texts)


def adapted_features(space: keras.Layer) -> list[str]:
    """Returns the names of the features of a FeatureSpace that learn from data."""
    layers = {name: space.preprocessors[name] for name in space._list_adaptable_preprocessors()}
    # Keras lists these too, and then fails on them.
    is_fixed = [getattr(each, "input_vocabulary", None) is not None for each in layers.values()]
    return [name for name, fixed in zip(layers, is_fixed, strict=True) if not fixed]


def normalized_shape(layer: keras.Layer) -> tuple[int | None, ...]:
    """Returns the shape of one row of a Normalization's input. It is empty until that is built."""
    return tuple(layer._build_input_shape[1:]) if layer.built else ()


def finish_feature_space(space: keras.Layer) -> None:
    """Does what a FeatureSpace's `adapt` does once the layers within it have their state."""
    space._is_adapted = True
    space.get_encoded_features()
    space.built = space._sublayers_built = True
