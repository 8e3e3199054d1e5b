"""What a model on PyTorch cannot have, as far as the model alone shows it."""

import warnings
from typing import Any

import keras
import torch

from sparktf.copying.memento import objects_within
from sparktf.errors import SparkTFError
from sparktf.model import libraries, tasks
from sparktf.model.keras_internals import all_layers
from sparktf.model.libraries import is_a, overrides

_OF_TENSORFLOW = ("StringLookup", "IntegerLookup", "TextVectorization", "Hashing", "HashedCrossing")
_INSTEAD = {"fit": "train_step or a callback", "evaluate": "test_step", "predict": "predict_step"}
_INSTEAD |= {"make_train_function": "train_step", "make_test_function": "test_step"}
_INSTEAD["make_predict_function"] = "predict_step"


def check_model(model: Any, preprocess: Any, methods: tuple[str, ...] = tuple(_INSTEAD)) -> None:
    """Raises if sparktf cannot run this model or its `preprocess` on PyTorch.

    `methods` names the methods that the model must not override, since sparktf does not call them.
    """
    if libraries.is_legacy(model):
        raise SparkTFError("A model of tf_keras needs TensorFlow. Set KERAS_BACKEND=tensorflow.")
    if not is_a(model, "Model"):
        is_module = isinstance(model, torch.nn.Module)
        advice = " Call the torch module from within a keras.Model." if is_module else ""
        raise SparkTFError(f"Expected a Keras model, not {type(model).__name__}.{advice}")
    check_layers([model, preprocess])
    if tasks.has_preprocessor(model):
        raise SparkTFError(
            f"On PyTorch, sparktf does not apply the preprocessor of {type(model).__name__}. Call "
            "it in `preprocess`, and set model.preprocessor = None."
        )
    for name in methods:
        only_preprocesses = tasks.is_task(model) and not name.startswith("make_")
        if overrides(model, name) and not only_preprocesses:
            raise SparkTFError(
                f"{type(model).__name__} overrides {name}(), which sparktf does not call on "
                f"PyTorch. Prepare the inputs in `preprocess`, and do the rest in {_INSTEAD[name]}."
            )
    if stateful := [each.name for each in all_layers(model) if getattr(each, "stateful", False)]:
        raise SparkTFError(
            f"The layer {stateful[0]!r} is stateful, which sparktf supports only on TensorFlow. "
            "Give each row its own history, as the Param `window` does."
        )
    if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
        raise SparkTFError("Give the torch module as it was before torch.jit.script or trace.")
    if model.jit_compile:
        warnings.warn("On PyTorch, sparktf runs a model without jit_compile.", stacklevel=1)


def check_layers(holders: Any) -> None:
    kinds = tuple(getattr(keras.layers, name) for name in _OF_TENSORFLOW)
    for each in objects_within(holders):
        if isinstance(each, (*kinds, keras.utils.FeatureSpace)):
            raise SparkTFError(
                f"{type(each).__name__} needs TensorFlow's backend. On PyTorch, index the column "
                "with Spark's StringIndexer, or look it up or tokenize it in `preprocess`."
            )
