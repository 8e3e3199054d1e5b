"""Writes TensorFlow functions as a SavedModel that owns all that they use."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.internals import owners_of
from sparktf.model.saved import files

Function = Callable[[Any], Any]


def write(
    functions: Mapping[str, Function], spec: Any, path: Path, with_signatures: bool = True
) -> None:
    """Writes the functions as a SavedModel.

    One of them must be called "serve". That is also the default signature, unless one is named
    "serving_default". It avoids Keras's ExportArchive, which walks the layers and on Python 3.12
    may fail.
    """
    served = tf.train.Checkpoint()  # unlike a tf.Module, it may have its own `variables`
    traced = {}
    for name, function in functions.items():
        setattr(served, name, tf.function(function, input_signature=[spec], autograph=False))
        traced[name] = getattr(served, name).get_concrete_function()
    variables = {id(each.handle): each for one in traced.values() for each in one.variables}
    captured = [each for one in traced.values() for each in one.captured_inputs]
    # A SavedModel must own every table that it uses, whatever the user's code reached it through.
    handles = [each for each in captured if each.dtype == tf.resource and id(each) not in variables]
    served.tables = owners_of(handles) if handles else []
    served.variables = list(variables.values())
    served.trainable_variables = [each for each in variables.values() if each.trainable]
    served.non_trainable_variables = [each for each in variables.values() if not each.trainable]
    default = traced.get("serving_default", traced["serve"])
    signatures = {"serve": traced["serve"], "serving_default": default}
    tf.saved_model.save(served, str(path), signatures if with_signatures else {})


def variables(path: Path) -> dict[str, Callable[[], Any]]:
    """Returns a reader for each numeric variable of a SavedModel, and none if `path` is absent."""
    if not path.exists():
        return {}
    reader = tf.train.load_checkpoint(str(path / "variables" / "variables"))
    types = reader.get_variable_to_dtype_map()
    return {name: partial(reader.get_tensor, name) for name in types if types[name].is_numeric}


def packed(serve: Function, spec: Any) -> bytes:
    """Returns a packed SavedModel of `serve`, whose result may be nested, unlike a signature's."""
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        write({"serve": serve}, spec, Path(directory), with_signatures=False)
        return files.packed(Path(directory))
