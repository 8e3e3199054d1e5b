"""Restores a model that only the function that built it is sure to make again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from sparktf.backends.tensorflow.copying import late_layers
from sparktf.backends.tensorflow.copying.trainability import Trainability
from sparktf.backends.tensorflow.signature import planning
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.copying.state import ModelState
from sparktf.model.signature import Signature


@dataclass(frozen=True, kw_only=True)
class Rebuild:
    """A build function whose model has a given state."""

    create: Callable[[], keras.Model]
    state: ModelState
    # What makes the weights of a model that `create` leaves unbuilt.
    signature: Signature | None
    preprocess: Preprocess | None = None
    build_record: dict[str, Any] | None = None
    trainability: Trainability | None = None
    optimizers: ModelState | None = None  # where `state` has only the weights

    def __call__(self, config: object) -> keras.Model:
        model = self.create()
        if self.build_record:
            late_layers.build_from_record(model, self.build_record)
        if self.signature:
            planning.build_if_needed(model, self.signature, self.preprocess)
        if self.trainability:
            self.trainability.apply(model)
        self.state.restore(model)
        if self.optimizers:
            self.optimizers.restore(model)
        return model
