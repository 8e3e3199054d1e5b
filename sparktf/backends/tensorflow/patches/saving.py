"""Changes how Keras writes and reads .keras files."""

import functools
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import keras
import numpy as np

from sparktf.backends.tensorflow.patches.replacing import Patch, Replacement, replacing
from sparktf.model import keras_internals, keras_versions, preprocessing_internals, private_names

_saving = private_names.find("keras.src.saving:saving_lib")

plain_add_weight = keras.Layer.add_weight


def add_weight(replacement: Replacement) -> Patch:
    return replacing(keras.Layer, "add_weight", replacement)


def assign(variable: keras.Variable, replacement: Replacement) -> Patch:
    """Replaces a variable's `assign`, through which layers give their weights the file's values."""
    return replacing(variable, "assign", replacement)


def model_from_config(replacement: Replacement) -> Patch:
    """Replaces the function that makes a file's model from its config.

    That is the one point between making the model and giving it its weights.
    """
    return replacing(_saving, "deserialize_keras_object", replacement)


def weights_through_disk() -> Patch:
    """Makes Keras keep a model's weights file on disk, and not in memory.

    Keras holds a whole weights file in memory if the host has room, whatever the container.
    """
    if not hasattr(_saving, "is_memory_sufficient"):
        return nullcontext()
    return replacing(_saving, "is_memory_sufficient", lambda model: False)


def activity_regularizers_in_configs() -> Patch:
    """Puts the layers' activity regularizers into their configs.

    Keras 3.2 leaves them out, and so would train a copy without them.
    """
    plain = keras.Layer.get_config

    @functools.wraps(plain)  # Keras tells its own method from the user's by an attribute
    def get_config(layer: keras.Layer) -> dict[str, Any]:
        config = plain(layer)
        if layer.activity_regularizer is not None:
            described = keras.regularizers.serialize(layer.activity_regularizer)
            config.setdefault("activity_regularizer", described)
        return config

    return replacing(keras.Layer, "get_config", get_config)


def all_arguments_in_loss_configs() -> Patch:
    """Puts all arguments of a loss's function into the loss's config.

    Keras leaves out CosineSimilarity's `axis`, and older versions Huber's `delta`.
    """
    plain = keras.Loss.get_config

    def get_config(loss: keras.Loss) -> dict[str, Any]:
        return keras_internals.function_arguments(loss) | plain(loss)

    return replacing(keras.Loss, "get_config", get_config)


@contextmanager
def layers_without_state() -> Iterator[None]:
    """Lets Keras save and load preprocessing layers that have not been adapted.

    Keras cannot save and load a lookup before its `adapt`, nor older ones a Discretization.
    """
    lookup, bins = keras.layers.StringLookup.__base__, keras.layers.Discretization
    plain = dict(vars(lookup))

    def save(name: str, layer: keras.Layer, destination: Any) -> None:
        if preprocessing_internals.has_vocabulary(layer):
            plain[name](layer, destination)

    def load_variables(layer: keras.Layer, store: Any) -> None:
        if layer.output_mode != "tf_idf" or len(store.keys()):
            plain["load_own_variables"](layer, store)

    def load_assets(layer: keras.Layer, directory: str | None) -> None:
        if directory and os.listdir(directory):
            plain["load_assets"](layer, directory)

    def bins_from_config(kind: Any, config: dict[str, Any], custom_objects: Any = None) -> Any:
        if config.get("num_bins") is None:
            return kind(**config)
        layer = kind(**config | {"bin_boundaries": None})
        layer.bin_boundaries = config.get("bin_boundaries") or layer.bin_boundaries
        return layer

    with (
        replacing(lookup, "save_own_variables", lambda *given: save("save_own_variables", *given)),
        replacing(lookup, "save_assets", lambda *given: save("save_assets", *given)),
        replacing(lookup, "load_own_variables", load_variables),
        replacing(lookup, "load_assets", load_assets),
        replacing(bins, "from_config", classmethod(bins_from_config)),  # type: ignore[arg-type]
    ):
        yield


def allow_saving_beside_numpy_1() -> None:
    """Gives Keras's variables an `__array__` that works with NumPy 1, where that is needed.

    Keras 3.16 passes NumPy copy=None, which NumPy 1 refuses, and so cannot save any model.
    """

    def as_array(variable: keras.Variable, dtype: Any = None) -> np.ndarray:
        return np.asarray(variable.value.numpy(), dtype)

    if np.__version__.startswith("1.") and keras_versions.needs_numpy_2():
        keras_versions.Variable.__array__ = as_array


def allow_pickling_layers() -> None:
    """Makes an older Keras pickle a layer as a .keras file, as later versions do.

    Keras 3.2 fails on a lookup layer, which `preprocess` often holds.
    """

    def as_keras_file(layer: keras.Layer) -> tuple[Any, ...]:
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You are saving a model that")
            _saving.save_model(layer, file)
        return _saving.load_model, (file, None, True, False)

    if not keras_versions.pickles_layers():
        keras.Layer.__reduce__ = as_keras_file
