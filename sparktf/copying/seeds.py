"""The random state of a model's layers, and of the process around them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from sparktf.copying.memento import objects_within
from sparktf.model import keras_internals

_LARGEST_SEED = 10**9  # as in Keras

State = list[int]  # of one SeedGenerator


@dataclass(frozen=True)
class Randomness:
    """The first states of a fit's random generators, besides those in the user's objects."""

    redraws: bool = False  # whether the layers that were given no seed get one from the fit's
    python_and_numpy: tuple[Any, Any] | None = None  # in place of what the fit's seed gives them
    default_generator: State | None = None  # which `keras.random` uses when it is given no seed
    preprocess: Sequence[State] = ()  # where an earlier fit has left its random layers

    @classmethod
    def of_this_process(cls) -> "Randomness":
        return cls(False, (random.getstate(), np.random.get_state()), default_state())

    def adopt(self, model: keras.Model, preprocess: Any) -> None:
        """Sets the random state of this process, and of the model and `preprocess`.

        Call it once the process has the fit's seed, and its own copies of those two.
        """
        if self.python_and_numpy:
            random.setstate(self.python_and_numpy[0])
            np.random.set_state(self.python_and_numpy[1])
        if self.default_generator:
            keras_internals.default_generator().state.assign(self.default_generator)
        if self.redraws:
            _redraw([model, preprocess])
        restore_within(preprocess, self.preprocess)


def _redraw(objects: object) -> None:
    for each in filter(keras_internals.has_drawn_its_seed, objects_within(objects)):
        seed = random.randint(1, _LARGEST_SEED)
        if isinstance(each, keras.random.SeedGenerator):
            each.state.assign([seed, 0])
        else:
            each.seed = seed


def default_state() -> State | None:
    if not keras_internals.has_default_generator():
        return None
    return list(keras_internals.default_generator().state.numpy().tolist())


def states_within(root: object) -> list[State]:
    """Returns the states of the random layers of a model or a function.

    A .keras file leaves them out.
    """
    return [each.numpy().tolist() for each in _states(root)]


def restore_within(root: object, states: Sequence[State]) -> None:
    """Gives the random layers in `root` these states. Does nothing if their numbers differ."""
    variables = _states(root)
    if len(variables) == len(states):
        for variable, state in zip(variables, states, strict=True):
            variable.assign(np.array(state, variable.dtype))


def _states(root: Any) -> list[keras.Variable]:
    """Returns the variables with the states of the random layers in `root`.

    A model's come in Keras's own order, which a copy from a file has too. tf_keras has none.
    """
    if isinstance(root, keras.Layer):
        return list(filter(keras_internals.is_seed_state, root.variables))
    found = objects_within(root)
    return [each.state for each in found if issubclass(type(each), keras.random.SeedGenerator)]
