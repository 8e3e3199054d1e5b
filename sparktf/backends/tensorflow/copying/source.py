"""A model in a form that another process can make its own copy from."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras

from sparktf import _backend
from sparktf.backends.tensorflow import settings
from sparktf.backends.tensorflow.copying import archives, custom_objects
from sparktf.backends.tensorflow.copying.snapshot import Snapshot
from sparktf.errors import SparkTFError
from sparktf.model import adaptable, libraries
from sparktf.model.libraries import is_a
from sparktf.model.locking import lock
from sparktf.model.reachable import reachable


@dataclass(frozen=True)
class ModelSource:
    """A way to make copies of a model: a `snapshot`, a `build` function, or else an `archive`."""

    snapshot: Snapshot | None = None
    build: Callable[[Any], keras.Model] | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    objects: Mapping[str, Any] = field(default_factory=dict)  # the user's classes and functions
    is_legacy: bool = False  # whether it is a model of tf_keras
    driver_settings: settings.Settings | None = None
    adapted: Mapping[int, adaptable.State] | None = None  # for `adaptable.give_states`
    # The fields of an `archives.Archive`. Only what was saved has them.
    archive: bytes | None = None
    trainability: Mapping[str, Any] | None = None
    state: bytes | None = None
    seeds: list[list[int]] | None = None

    @classmethod
    def of(cls, model: keras.Model) -> "ModelSource":
        """Returns a source with a snapshot of the model, and leaves the model as it is."""
        with lock:
            return cls(Snapshot.of({"`model`": model}, whole_modules=True), **_source_fields(model))

    @classmethod
    def with_model(cls, given: Any, config: Mapping[str, Any]) -> tuple["ModelSource", keras.Model]:
        """Returns a source and a first copy, for a model or a function that builds one."""
        if is_a(given, "Model"):
            source = cls.of(given)
            return source, source.load()
        if hasattr(given, "compile") and not isinstance(given, type):
            raise SparkTFError(
                f"`model` is a {type(given).__module__} model. Build it with Keras 3 or with "
                "tf_keras."
            )
        built = cls(build=given, config=config).load()
        return cls(build=given, config=config, **_source_fields(built)), built

    def load(self, with_own_classes: bool = False) -> keras.Model:
        """Returns a copy of the model.

        The copy has new classes, which no later change reaches, unless `with_own_classes`.
        """
        with lock:
            model = self._copy(with_own_classes)
        if self.adapted:
            adaptable.give_states(model, self.adapted)
        return model

    def _copy(self, with_own_classes: bool) -> keras.Model:
        if self.snapshot is not None:
            own = self.snapshot.own_classes.unchanged() if with_own_classes else {}
            return self.snapshot.load_first(own)
        if self.build is None:
            assert self.archive is not None
            stored = archives.Archive(
                self.archive, self.objects, self.trainability, self.state, self.seeds
            )
            return stored.load()
        model = self.build(copy.deepcopy(dict(self.config)))
        if not is_a(model, "Model"):
            raise SparkTFError(
                f"The `model` function must return a Keras model, not {type(model).__name__}."
            )
        return model


def _source_fields(model: keras.Model) -> dict[str, Any]:
    """Returns the fields of a ModelSource that describe the model.

    It raises if the model mixes Keras 3 and tf_keras: each would leave the other's weights
    untrained.
    """
    _backend.check_in_use("tensorflow", "This interface")
    for part in reachable(model):
        if is_a(part, "Layer", "Optimizer", "Metric"):
            check_same_library(model, part)
    is_legacy = libraries.is_legacy(model)
    return {
        "objects": custom_objects.find(model),
        "is_legacy": is_legacy,
        "driver_settings": settings.of_this_process(is_legacy),
    }


def check_same_library(model: keras.Model, part: object) -> None:
    if libraries.is_legacy(part) != libraries.is_legacy(model):
        raise SparkTFError(
            f"The model is of {libraries.name_of(model)}, but its {type(part).__name__} is of "
            f"{libraries.name_of(part)}, and the two do not work together. Import all from one. "
            "`tf.keras` is Keras 3 unless TF_USE_LEGACY_KERAS=1."
        )
