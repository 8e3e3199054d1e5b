"""A model with its `preprocess`: all that it takes to predict."""

from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import torch

from sparktf.backends.torch import arrays, generators
from sparktf.backends.torch.arrays import Preprocess
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import all_layers, seed_states
from sparktf.model.keras_versions import has_16_bits
from sparktf.training.replica import restoring

_ROWS = 2


def as_tensors(inputs: Any) -> Any:
    """Gives copies on Keras's device, since a model may change its inputs."""
    return arrays.map_arrays(lambda each: keras.ops.convert_to_tensor(np.array(each)), inputs)


def predicted(model: keras.Model, inputs: Any) -> Any:
    """Gives what `predict` does for one batch of tensors."""
    if model.training:
        model.eval()
    with torch.no_grad():
        return model.predict_step((inputs,))


def flat_predictions(model: keras.Model, inputs: Any) -> list[np.ndarray]:
    return list(map(to_numpy, keras.tree.flatten(predicted(model, as_tensors(inputs)))))


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    plain = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    return np.asarray(plain.numpy(force=True))


@dataclass(frozen=True)
class Probe:
    """Invented rows and a model's predictions for them, against which a copy is tried."""

    inputs: Any
    outputs: list[np.ndarray] | None = None  # None if they tell nothing

    @classmethod
    def like(cls, inputs: Any) -> "Probe":
        """Invents rows with the shapes and types of `inputs`, so that no saved model holds a row.

        Integers are all 1, which is a valid id.
        """
        random = np.random.default_rng(0)

        def invented(like: np.ndarray) -> np.ndarray:
            shape = _ROWS, *like.shape[1:]
            values = random.random(shape) if like.dtype.kind == "f" else np.ones(shape)
            return values.astype(like.dtype)

        return cls(arrays.map_arrays(invented, inputs))

    def of(self, model: keras.Model) -> "Probe":
        try:
            return replace(self, outputs=self._predictions(model))
        except Exception:  # it needs rows of another kind
            return replace(self, outputs=None)

    def check(self, copy: keras.Model, problem: str) -> None:
        """Raises with the message `problem` if the copy predicts something else."""
        if self.outputs is None:
            return
        found = self._predictions(copy)
        # A GPU may use TF32, and the outputs may be from one.
        tolerance = 5e-2 if any(map(has_16_bits, all_layers(copy))) else 1e-2
        for expected, own in zip(self.outputs, found, strict=True):
            size = np.abs(np.nan_to_num(expected.astype(float))).max(initial=0)
            if own.shape != expected.shape or not np.allclose(
                own, expected, rtol=0, atol=tolerance * size, equal_nan=True
            ):
                raise SparkTFError(problem)

    def _predictions(self, model: keras.Model) -> list[np.ndarray]:
        """Predicts for the probe's rows, without using up numbers that training would draw."""
        with generators.untouched(), restoring(seed_states(model)):
            return flat_predictions(model, self.inputs)


@dataclass(frozen=True)
class Network:
    """A model, its `preprocess` and its probe. Saved models hold a pickle of this class."""

    model: keras.Model
    preprocess: Preprocess | None
    probe: Probe
