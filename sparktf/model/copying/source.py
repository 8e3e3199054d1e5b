"""A model in a form that another process can make its own copy from."""

import copy
import gc
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from sparktf.errors import SparkTFError
from sparktf.model import adaptable, keras_versions, libraries, state_access
from sparktf.model.copying import custom_objects, keras_files, large_weights, likeness
from sparktf.model.copying.state import ModelState
from sparktf.model.copying.trainability import Trainability
from sparktf.model.keras_internals import all_layers, is_keras_own
from sparktf.model.libraries import is_a


class Archive:
    """A .keras file on this machine's disk, for as long as the object lives."""

    def __init__(self) -> None:
        directory = tempfile.mkdtemp(prefix="sparktf-")
        self.path = Path(directory, "model.keras")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles hold its bytes."""
        return bytes, (self.path.read_bytes(),)


@dataclass(frozen=True)
class ModelSource:
    archive: Archive | bytes | None = None
    build: Callable[[Any], keras.Model] | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    objects: Mapping[str, Any] = field(default_factory=dict)
    floatx: str = field(default_factory=keras.config.floatx)
    dtype_policy: str = field(default_factory=lambda: keras.config.dtype_policy().name)
    # What `archive` leaves out. As plain data, since a saved estimator holds these fields.
    trainability: Mapping[str, Any] | None = None
    state: bytes | None = None
    is_legacy: bool = False  # whether it is a model of tf_keras
    adapted: Mapping[int, adaptable.State] | None = None  # for `adaptable.give_states`

    @classmethod
    def of(cls, model: Any, config: Mapping[str, Any] | None = None) -> "ModelSource":
        """From a Keras model, which is left as it is, or from a function that builds one."""
        if keras.backend.backend() != "tensorflow":
            raise SparkTFError(
                f"Keras is using its {keras.backend.backend()} backend. Set "
                "KERAS_BACKEND=tensorflow before importing it."
            )
        if not is_a(model, "Model"):
            if hasattr(model, "compile") and not isinstance(model, type):
                raise SparkTFError(
                    f"`model` is a {type(model).__module__} model. Build it with Keras 3 or with "
                    "tf_keras."
                )
            source = cls(build=model, config=config or {})
            built = source.load()
            objects, is_large = custom_objects.find(built), large_weights.has_any(built)
            settings = _settings_of(built)
            del built
            if is_large:
                gc.collect()  # before the next is built; a model refers to itself
            return replace(source, objects=objects, **settings)
        settings, archive = _settings_of(model), Archive()
        try:
            objects = keras_files.save(model, archive.path)
        except Exception as error:
            raise _cannot_copy(error) from error
        trainability = Trainability.of(model)
        state = ModelState.of(model).packed if _loses_state(model, trainability) else None
        source = cls(
            archive=archive,
            objects=objects,
            trainability=vars(trainability),
            state=state,
            **settings,
        )
        if lost := likeness.lost_setting(model, partial(source.load, optimizer_state=False)):
            raise SparkTFError(
                f"A copy of this model from a .keras file would differ from it in {lost}. Such a "
                "file holds what get_config() returns, and nothing that was set later. Add it "
                "there, or give KerasEstimator a function that builds the model."
            )
        return source

    def adopt(self) -> None:
        """Gives this process the driver's Keras settings."""
        library = libraries.import_legacy() if self.is_legacy else keras
        library.backend.set_floatx(self.floatx)
        library.mixed_precision.set_global_policy(self.dtype_policy)
        custom_objects.register(self.objects, library)
        if self.is_legacy:
            from sparktf.model.patches import legacy

            legacy.let_metrics_follow_their_classes()

    def load(self, optimizer_state: bool = True) -> keras.Model:
        model = self._copy(optimizer_state)
        if self.adapted:
            adaptable.give_states(model, self.adapted)
        return model

    def _copy(self, optimizer_state: bool) -> keras.Model:
        if self.build is not None:
            model = self.build(copy.deepcopy(dict(self.config)))
            if not is_a(model, "Model"):
                raise SparkTFError(
                    f"The `model` function must return a Keras model, not {type(model).__name__}."
                )
            return model
        archive = self.archive_on_disk()
        try:
            model = keras_files.load(archive.path, self.objects, optimizer_state)
        except Exception as error:
            raise _cannot_copy(error) from error
        with keras_files.lock:
            if self.state is not None:
                _renew_optimizers(model)
            if self.trainability is not None:
                Trainability(**self.trainability).apply(model)
        if self.state is not None:
            ModelState(self.state).restore(model, optimizer_state)
        return model

    def archive_on_disk(self) -> Archive:
        if isinstance(self.archive, Archive):
            return self.archive
        archive = Archive()
        archive.path.write_bytes(self.archive or b"")
        return archive


def loses_compilation(model: keras.Model) -> bool:
    """Whether the model comes back from a .keras file uncompiled."""
    overrides = partial(libraries.overrides, model)
    return overrides("compile") and not overrides("compile_from_config")


def _renew_optimizers(model: keras.Model) -> None:
    """Keras has built them for the weights that it takes to be trainable."""
    for part in all_layers(model):
        if state_access.is_built(getattr(part, "optimizer", None)):
            custom_objects.compile_again(part)


def _settings_of(model: keras.Model) -> dict[str, Any]:
    """Fields of a ModelSource. Each library would leave the other's weights untrained."""
    for part in custom_objects.reachable(model):
        if is_a(part, "Layer", "Optimizer", "Metric"):
            check_same_library(model, part)
    library = libraries.library_of(model)
    policy = library.mixed_precision.global_policy().name
    is_legacy = libraries.is_legacy(model)
    return {"is_legacy": is_legacy, "floatx": library.backend.floatx(), "dtype_policy": policy}


def check_same_library(model: keras.Model, part: object) -> None:
    if libraries.is_legacy(part) != libraries.is_legacy(model):
        raise SparkTFError(
            f"The model is of {libraries.name_of(model)}, but its {type(part).__name__} is of "
            f"{libraries.name_of(part)}, and the two do not work together. Import all from one. "
            "`tf.keras` is Keras 3 unless TF_USE_LEGACY_KERAS=1."
        )


def _loses_state(model: keras.Model, trainability: Trainability) -> bool:
    """Keras zeroes LoRA's factors, and restores an optimizer only for the weights it expects."""
    optimizer = getattr(model, "optimizer", None)
    layers = all_layers(model)
    if any(getattr(layer, "lora_enabled", False) for layer in layers):
        return True
    if optimizer is None or not state_access.is_built(optimizer):
        return False
    may_freeze_itself = not all(is_keras_own(type(layer)) for layer in layers)
    return not trainability.is_plain or (may_freeze_itself and bool(optimizer.iterations.numpy()))


def _cannot_copy(error: Exception) -> SparkTFError:
    reason = str(error).strip().rpartition("Exception encountered: ")[2][:1000]
    upgrade = "" if keras_versions.has_reliable_files() else "A later Keras may also do. "
    return SparkTFError(
        "Keras cannot save and reload this model, which is how it reaches the workers. Give its "
        "custom classes a get_config(), or pass a function that builds it as `model`. "
        f"{upgrade}{type(error).__name__}: {reason}"
    )
