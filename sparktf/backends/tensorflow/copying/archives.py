"""A model as a saved estimator holds it for other versions of Keras: a .keras file, and more."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from sparktf.backends.tensorflow.copying import custom_objects, keras_files
from sparktf.backends.tensorflow.copying.trainability import Trainability
from sparktf.copying import adapters, seeds
from sparktf.copying.state import ModelState
from sparktf.model import state_access
from sparktf.model.keras_internals import all_layers, is_keras_own
from sparktf.model.locking import lock


@dataclass(frozen=True)
class Archive:
    archive: bytes
    objects: Mapping[str, Any]
    # What the file leaves out, as plain data.
    trainability: Mapping[str, Any] | None = None
    state: bytes | None = None
    seeds: list[list[int]] | None = None

    @classmethod
    def of(cls, model: keras.Model) -> "Archive":
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            path = Path(directory, "model.keras")
            with adapters.switched_off(model):
                objects = keras_files.save(model, path)
            content = path.read_bytes()
        trainability = Trainability.of(model)
        state = ModelState.beyond_file(model).packed if _loses_state(model, trainability) else None
        return cls(content, objects, vars(trainability), state, seeds.states_within(model))

    def load(self) -> keras.Model:
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            path = Path(directory, "model.keras")
            path.write_bytes(self.archive)
            model = keras_files.load_for_user(path, self.objects, self.state is None)
        complete(model, self.trainability, self.state)
        seeds.restore_within(model, self.seeds or ())
        return model


def complete(
    copy: keras.Model,
    trainability: Mapping[str, Any] | None,
    state: bytes | None,
    optimizer_state: bool = True,
) -> None:
    """Gives a model that comes from a .keras file what the file has lost."""
    with lock:
        if state is not None:
            _renew_optimizers(copy)
        if trainability is not None:
            Trainability(**trainability).apply(copy)
    if state is not None:
        ModelState(state).restore(copy, optimizer_state)


def _renew_optimizers(model: keras.Model) -> None:
    """Compiles each part that has a built optimizer again, to give it an unbuilt one.

    Keras has built the old ones for the weights that it takes to be trainable.
    """
    for part in all_layers(model):
        if state_access.is_built(getattr(part, "optimizer", None)):
            custom_objects.compile_again(part)


def _loses_state(model: keras.Model, trainability: Trainability) -> bool:
    """Returns whether a .keras file may lose some of the model's state.

    Keras zeroes LoRA's factors, and restores an optimizer only for the weights it expects.
    """
    optimizer = getattr(model, "optimizer", None)
    layers = all_layers(model)
    if trainability.lora or custom_objects.has_own_defaults(model):
        return True
    if optimizer is None or not state_access.is_built(optimizer):
        return False
    may_freeze_itself = not all(is_keras_own(type(layer)) for layer in layers)
    return not trainability.is_plain or (may_freeze_itself and bool(optimizer.iterations.numpy()))
