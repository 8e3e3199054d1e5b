"""Writes a .keras file for plain Keras, and makes sure that it is the same model."""

from pathlib import Path
from types import FunctionType

import keras

from sparktf.backends.torch.network import Probe
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.reachable import reachable

_PROBLEM = "A .keras file cannot hold this model. Its classes may need a get_config()"


def write(model: keras.Model, probe: Probe, path: Path) -> None:
    code = [each if isinstance(each, FunctionType) else type(each) for each in reachable(model)]
    own = {keras.saving.get_registered_name(x): x for x in code if not is_keras_own(x)}
    try:
        model.save(path)
        copy = keras.saving.load_model(path, own, compile=False, safe_mode=False)
    except Exception as error:
        raise SparkTFError(
            f"{_PROBLEM}, and its torch modules must be of classes that can be imported. "
            f"keras_model.save_weights() works for any model. {str(error)[-300:]}"
        ) from error
    probe.check(copy, f"{_PROBLEM} that returns all that they keep.")
