"""Saves and restores an estimator's model, `preprocess` and callbacks.

`code.pkl` has Keras's objects as their configs, which other versions of Keras can read. Where that
is not enough, `objects.zip` has the objects themselves, for the versions that wrote it.
"""

import io
import json
import pickle
from dataclasses import fields, replace
from typing import Any

import keras

from sparktf import _pickling
from sparktf.backends.tensorflow import object_internals
from sparktf.backends.tensorflow.copying import legacy_files, snapshot
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.copying.variables import variables_within
from sparktf.backends.tensorflow.saved import keras_parts
from sparktf.backends.tensorflow.saved.trained_model import TrainedModel
from sparktf.copying.memento import objects_within
from sparktf.errors import SparkTFError
from sparktf.ml.persistence import Reader
from sparktf.model.keras_internals import all_layers
from sparktf.model.libraries import is_a, is_legacy
from sparktf.model.locking import lock
from sparktf.model.state_access import weights_of

_CODE = "code.pkl"
_OBJECTS, _ABOUT_OBJECTS = "objects.zip", "objects.json"


def parts(model: Any, preprocess: Any, callbacks: list[Any]) -> dict[str, Any]:
    """Returns the contents of the files that hold an estimator's code, by their names.

    A trained `model` has files of its own, so only the code that it came from is saved.
    """
    found: dict[str, Any] = {}
    source, lost = ModelSource(build=model), None
    if isinstance(model, TrainedModel):
        source = model.origin or ModelSource()
    elif is_a(model, "Model"):
        source, lost = keras_parts.as_archive(model)
    if source.build is not None:  # it makes its own objects; only their registered names matter
        source = replace(source, objects={k: v for k, v in source.objects.items() if ">" in k})
    original = model if is_a(model, "Model") else None
    others = preprocess, callbacks
    lost = lost or _shared_variable(original, others)
    try:
        found[_CODE] = _as_configs(source, *others, original)
    except SparkTFError:
        lost = lost or "an object that has no get_config()"
    if lost or _holds_keras_objects([source.build, dict(source.objects), others], original):
        objects = {
            "`model`": original or source,
            "`preprocess`": others[0],
            "`callbacks`": others[1],
        }
        with lock:
            found[_OBJECTS] = snapshot.Snapshot.of(objects, whole_modules=False).to_bytes()
        found[_ABOUT_OBJECTS] = json.dumps({"versions": snapshot.VERSIONS, "lost": lost}).encode()
    return found


def restore(reader: Reader, trained: TrainedModel | None) -> tuple[Any, Any, list[Any]]:
    """Returns the saved model, `preprocess` and callbacks.

    `trained` is the trained model that the estimator is to train on, if it has one.
    """
    about = json.loads(reader.read(_ABOUT_OBJECTS)) if _ABOUT_OBJECTS in reader.parts else {}
    if about.get("versions") == snapshot.VERSIONS:
        model, preprocess, callbacks = reader.load_pickles(_OBJECTS, _from_objects)
    elif about.get("lost"):
        raise SparkTFError(
            f"Only {about['versions']} can open this estimator, since a .keras file would lack "
            f"{about['lost']}. Load it with those, or make the estimator again."
        )
    else:
        model, preprocess, callbacks = reader.load_pickles(_CODE, _from_configs)
    if trained:
        trained.origin = model
    return model.build if isinstance(model, ModelSource) else model, preprocess, callbacks


def _from_objects(content: bytes) -> list[Any]:
    copies = snapshot.from_bytes(content).open()
    return [copies.load() for _ in range(3)]


def _as_configs(source: ModelSource, preprocess: Any, callbacks: Any, original: Any) -> bytes:
    """Pickles the model's source, `preprocess` and the callbacks, with Keras's objects as configs.

    The callbacks refer to the parts of `original` by their positions.
    """
    names: dict[int, tuple[str, int]] = {}

    class Pickler(_pickling.Pickler):  # which keeps the source, for AutoGraph
        def persistent_id(self, value: object) -> tuple[str, int] | None:
            return names.get(id(value))

        def reducer_override(self, value: Any) -> Any:
            if is_legacy(value) and is_a(value, "Layer") and not is_a(value, "Model"):
                return legacy_files.reduced_layer(value)
            if type(value) is object_internals.TF_FUNCTION:
                return object_internals.without_traces(value)
            return super().reducer_override(value)

    buffer = io.BytesIO()
    pickler = Pickler(buffer)
    # As a dict, so that a saved estimator does not depend on where sparktf keeps its classes.
    _pickling.dump(pickler, vars(source), "`model`")
    _pickling.dump(pickler, preprocess, "`preprocess`")
    for kind, members in _parts_of(original).items():
        names |= {id(each): (kind, at) for at, each in enumerate(members)}
    _pickling.dump(pickler, list(callbacks), "`callbacks`")
    return buffer.getvalue()


def _from_configs(content: bytes) -> list[Any]:
    members: dict[str, list[Any]] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: tuple[str, int]) -> Any:
            return members[name[0]][name[1]]

    unpickler = Unpickler(io.BytesIO(content))
    stored, preprocess = unpickler.load(), unpickler.load()
    known = {each.name for each in fields(ModelSource)}  # formats 1 and 2 have two more
    source = ModelSource(**{name: value for name, value in stored.items() if name in known})
    model = source.load() if source.archive else None
    members |= _parts_of(model)
    return [model or source, preprocess, unpickler.load()]


def _parts_of(model: keras.Model | None) -> dict[str, list[Any]]:
    if model is None:
        return {}
    optimizer = getattr(model, "optimizer", None)
    return {
        "layer": all_layers(model),
        "weight": weights_of(model),
        "optimizer": [optimizer] if optimizer is not None else [],
    }


def _shared_variable(model: keras.Model | None, others: Any) -> str | None:
    """Returns words for an error if the model shares a variable with `others`, or else None.

    `_as_configs` would give such a variable to each of its holders separately.
    """
    preprocess, callbacks = others
    members = [each for group in _parts_of(model).values() for each in group]
    held = variables_within(preprocess) + variables_within(callbacks, stop_at=members)
    is_shared = set(map(id, held)) & set(map(id, variables_within(model)))
    return "a variable that the model shares with a callback or `preprocess`" if is_shared else None


def _holds_keras_objects(roots: list[Any], model: keras.Model | None) -> bool:
    members = [each for group in _parts_of(model).values() for each in group]
    found = objects_within(roots, stop_at=members)
    return any(is_a(each, "Layer", "Loss", "Metric", "Optimizer") for each in found)
