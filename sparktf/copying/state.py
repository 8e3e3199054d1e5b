"""The values of a model's weights and optimizers, for a copy that is to go on training."""

import io
import zipfile
from dataclasses import dataclass

import keras
import numpy as np

from sparktf.copying import adapters
from sparktf.errors import SparkTFError
from sparktf.model import array_groups, state_access
from sparktf.model.libraries import is_a
from sparktf.model.reachable import reachable


@dataclass(frozen=True)
class ModelState:
    """The values of a model's weights and optimizers, packed as bytes.

    Unlike a .keras file, it needs no get_config() and covers every optimizer of a GAN.
    """

    packed: bytes  # see array_groups.py

    @classmethod
    def of(cls, model: keras.Model) -> "ModelState":
        return cls._of_groups({"weights": _values(model), **_optimizer_groups(model)})

    @classmethod
    def beyond_file(cls, model: keras.Model) -> "ModelState":
        """Packs what a .keras file loses of a partly frozen model or a task."""
        factors = [each.numpy() for each in adapters.factors_of(model)]
        return cls._of_groups({"lora": factors, **_optimizer_groups(model)})

    @classmethod
    def of_optimizers(cls, model: keras.Model) -> "ModelState":
        return cls._of_groups(_optimizer_groups(model))

    @classmethod
    def of_weights(cls, model: keras.Model) -> "ModelState":
        """Packs the weights, and leaves the optimizers out."""
        return cls._of_groups({array_groups.UNNAMED: _values(model)})

    @classmethod
    def _of_groups(cls, groups: array_groups.ArrayGroups) -> "ModelState":
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            array_groups.write(archive, groups)
        return cls(buffer.getvalue())

    def restore(self, model: keras.Model, optimizers: bool = True) -> None:
        """Assigns the packed values to a model.

        The model's weights must exist. Its optimizers are built if need be.
        """
        with zipfile.ZipFile(io.BytesIO(self.packed)) as archive:
            groups = array_groups.read(archive)
        try:
            if weights := groups.get("weights") or groups.get(array_groups.UNNAMED):
                for variable, value in zip(state_access.weights_of(model), weights, strict=True):
                    variable.assign(np.asarray(value, state_access.numpy_type(variable)))
            if factors := groups.get("lora"):
                for variable, value in zip(adapters.factors_of(model), factors, strict=True):
                    variable.assign(value)
            if optimizers:
                _restore_optimizers(model, groups)
        except ValueError as error:
            raise SparkTFError(
                f"The saved weights or optimizer do not fit this model: {str(error)[:300]}"
            ) from error


def _values(model: keras.Model) -> list[np.ndarray]:
    return [np.asarray(each.numpy()) for each in state_access.weights_of(model)]


def _optimizer_groups(model: keras.Model) -> array_groups.ArrayGroups:
    weights = state_access.weights_of(model)
    positions = {id(weight): index for index, weight in enumerate(weights)}
    groups = {}
    for index, optimizer in enumerate(_optimizers(model)):
        updated = [
            positions[id(each)] for each in state_access.optimized_variables(optimizer, weights)
        ]
        groups[f"updated-{index}"] = [np.array(updated, np.int64)]
        groups[f"optimizer-{index}"] = [
            np.asarray(each.numpy()) for each in state_access.optimizer_variables(optimizer)
        ]
    return groups


def _restore_optimizers(model: keras.Model, groups: array_groups.ArrayGroups) -> None:
    weights = state_access.weights_of(model)
    for index, optimizer in enumerate(_optimizers(model)):
        (updated,) = groups.get(f"updated-{index}", [np.empty(0)])
        was_built = len(updated) > 0
        if was_built and not state_access.is_built(optimizer):
            state_access.build(optimizer, [weights[at] for at in updated])
        variables = state_access.optimizer_variables(optimizer)
        values = groups.get(f"optimizer-{index}", [])
        for variable, value in zip(variables, values, strict=was_built):
            variable.assign(value)


def _optimizers(model: keras.Model) -> list[keras.Optimizer]:
    return [each for each in reachable(model) if is_a(each, "Optimizer")]
