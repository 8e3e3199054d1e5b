"""Recognises a model that preprocesses in its own `fit` and `predict`, as KerasHub's tasks do."""

import keras

from sparktf.model.libraries import overrides

METHOD = "preprocess_samples"


def is_task(model: keras.Model) -> bool:
    return callable(getattr(type(model), METHOD, None)) and overrides(model, "predict")


def has_preprocessor(model: keras.Model) -> bool:
    """Tells whether a model is a task that preprocesses its inputs.

    A task whose `preprocessor` is None does not, unless a subclass has its own method for that.
    """
    if not is_task(model):
        return False
    owner = next(kind for kind in type(model).__mro__ if METHOD in vars(kind))
    return "preprocessor" not in vars(owner) or model.preprocessor is not None
