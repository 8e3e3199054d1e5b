"""A model in a form that another process can make its own copy from."""

import copy
import json
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import keras

from sparktf.data.store import Location
from sparktf.errors import SparkTFError
from sparktf.network import custom_objects, files, late_layers, likeness
from sparktf.network.keras_internals import all_layers, allow_saving_beside_numpy_1
from sparktf.network.state import ModelState
from sparktf.network.trainability import Trainability

allow_saving_beside_numpy_1()

# A tuner's threads share one Keras model, and saving it briefly renames its lambdas.
_lock = threading.RLock()


@dataclass(frozen=True)
class ModelSource:
    archive: bytes | None = None  # a .keras file
    build: Callable[[Any], keras.Model] | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    objects: Mapping[str, Any] = field(default_factory=dict)
    floatx: str = field(default_factory=keras.config.floatx)
    dtype_policy: str = field(default_factory=lambda: keras.config.dtype_policy().name)
    # What `archive` leaves out. As plain data, since a saved estimator holds these fields.
    trainability: Mapping[str, Any] | None = None
    state: bytes | None = None

    @classmethod
    def of(cls, model: Any, config: Mapping[str, Any] | None = None) -> "ModelSource":
        """From a Keras model, which is left as it is, or from a function that builds one."""
        if keras.backend.backend() != "tensorflow":
            raise SparkTFError(
                f"Keras is using its {keras.backend.backend()} backend. Set "
                "KERAS_BACKEND=tensorflow before importing it."
            )
        if not isinstance(model, keras.Model):
            if hasattr(model, "compile") and not isinstance(model, type):
                raise SparkTFError(
                    f"`model` is a {type(model).__module__} model. sparktf trains Keras 3 models: "
                    "build it with `import keras`."
                )
            source = cls(build=model, config=config or {})
            return replace(source, objects=custom_objects.find(source.load()))
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            path = Path(directory, "model.keras")
            try:
                objects = save(model, path)
            except Exception as error:
                raise _cannot_copy(error) from error
            archive = path.read_bytes()
        trainability = Trainability.of(model)
        state = ModelState.of(model).packed if _loses_state(model, trainability) else None
        source = cls(archive=archive, objects=objects, trainability=vars(trainability), state=state)
        if lost := likeness.lost_setting(model, source.load):
            raise SparkTFError(
                f"A copy of this model from a .keras file would differ from it in {lost}. Such a "
                "file holds what get_config() returns, and nothing that was set later. Add it "
                "there, or give KerasEstimator a function that builds the model."
            )
        return source

    def adopt(self) -> None:
        """Gives this process the driver's Keras settings."""
        keras.config.set_floatx(self.floatx)
        keras.config.set_dtype_policy(self.dtype_policy)
        custom_objects.register(self.objects)

    def load(self) -> keras.Model:
        if self.build is not None:
            model = self.build(copy.deepcopy(dict(self.config)))
            if not isinstance(model, keras.Model):
                raise SparkTFError(
                    f"The `model` function must return a Keras 3 model, not {type(model).__name__}."
                )
            return model
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            path = Path(directory, "model.keras")
            path.write_bytes(self.archive or b"")
            try:
                model = load(path, self.objects)
            except Exception as error:
                raise _cannot_copy(error) from error
        with _lock:
            # Keras has built the optimizers for the weights that it takes to be trainable.
            for part in all_layers(model) if self.state is not None else ():
                if getattr(getattr(part, "optimizer", None), "built", False):
                    custom_objects.compile_again(part)
            if self.trainability is not None:
                Trainability(**self.trainability).apply(model)
        if self.state is not None:
            ModelState(self.state).restore(model)
        return model


def save(model: keras.Model, path: Path) -> dict[str, Any]:
    """Writes a .keras file, and returns the custom objects that are needed to open it."""
    with _lock, without_warnings():
        objects = custom_objects.find(model)
        with custom_objects.named_lambdas(objects):
            model.save(path)
    with zipfile.ZipFile(path) as archive:
        config = archive.read("config.json").decode()
    # A function that a layer makes for itself is not needed, and would drag that layer along.
    return {
        name: value
        for name, value in objects.items()
        if isinstance(value, type) or json.dumps(name) in config
    }


def load(path: Path, objects: Mapping[str, Any]) -> keras.Model:
    with _lock, without_warnings():
        model = keras.saving.load_model(path, custom_objects=dict(objects))
        if path.suffix == ".keras":
            late_layers.restore(model, path)
    return model


def load_for_user(path: Path, objects: Mapping[str, Any]) -> keras.Model:
    try:
        return load(path, objects)
    except (TypeError, ValueError, OSError) as error:
        reason = str(error).rpartition("Exception encountered: ")[2].partition("Full object")[0]
        raise SparkTFError(
            "Cannot open the Keras model. Its custom classes and functions must be registered with "
            "keras.saving.register_keras_serializable, or be given in a "
            "keras.saving.custom_object_scope. Give a lambda there, by the name that follows, such "
            f"as lambda_0. {reason[:1000]}"
        ) from error


def open_model_file(file: Location) -> keras.Model:
    if not file.name.endswith(files.KERAS_SUFFIXES):
        raise SparkTFError(
            f"{file} is not a .keras or .h5 file. Open a saved KerasModel with KerasModel.load(). "
            "Wrap a SavedModel in a Keras model first, with keras.layers.TFSMLayer."
        )
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        file.download(Path(directory, file.name))
        return load_for_user(Path(directory, file.name), {})


def loses_compilation(model: keras.Model) -> bool:
    """Whether the model comes back from a .keras file uncompiled."""
    kind = type(model)
    overrides = kind.compile is not keras.Model.compile
    return overrides and kind.compile_from_config is keras.Model.compile_from_config


def _loses_state(model: keras.Model, trainability: Trainability) -> bool:
    """Keras zeroes LoRA's factors, and restores an optimizer only for the weights it expects."""
    optimizer = getattr(model, "optimizer", None)
    layers = all_layers(model)
    if any(getattr(layer, "lora_enabled", False) for layer in layers):
        return True
    if optimizer is None or not optimizer.built:
        return False
    may_freeze_itself = not all(custom_objects.is_keras_own(type(layer)) for layer in layers)
    return not trainability.is_plain or (may_freeze_itself and bool(optimizer.iterations.numpy()))


def _cannot_copy(error: Exception) -> SparkTFError:
    reason = str(error).strip().rpartition("Exception encountered: ")[2][:1000]
    return SparkTFError(
        "Keras cannot save and reload this model, which is how it reaches the workers. Give its "
        "custom classes a get_config(), or pass a function that builds it as `model`. "
        f"{type(error).__name__}: {reason}"
    )


@contextmanager
def without_warnings() -> Iterator[None]:
    """Unbuilt models and optimizers are expected here, and a lost `compile` is reported."""
    with warnings.catch_warnings():
        for start in ("You are saving a model that", "Skipping variable loading", r"`compile\(\)`"):
            warnings.filterwarnings("ignore", start)
        yield
