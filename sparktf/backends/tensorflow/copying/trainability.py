"""Which weights train and which decay: what is set on a model after it is made.

A .keras file has the arguments that made each part, and so loses most of this.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import keras

from sparktf.backends.tensorflow.copying.custom_objects import compile_again
from sparktf.copying import adapters
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import all_layers, decay_exclusions
from sparktf.model.state_access import is_built, weights_of


@dataclass(frozen=True)
class Trainability:
    layers: Sequence[bool]
    weights: Sequence[bool]
    undecayed: Sequence[int]  # positions among the weights
    undecayed_names: Sequence[str]
    lora: adapters.Settings = field(default_factory=dict)

    @classmethod
    def of(cls, model: keras.Model) -> "Trainability":
        layers = [layer.trainable for layer in all_layers(model)]
        weights = weights_of(model)
        excluded, names = decay_exclusions(_inner_optimizer_of(model), weights)
        flags = [weight.trainable for weight in weights]
        return cls(layers, flags, excluded, names, adapters.settings_of(model))

    @property
    def is_plain(self) -> bool:
        return all(self.weights) and not self.was_set

    @property
    def was_set(self) -> bool:
        """Whether the model has frozen layers, LoRA, or exclusions from weight decay.

        A layer's own weights that never train, such as moving averages, do not count.
        """
        return bool(self.lora or self.undecayed or self.undecayed_names) or not all(self.layers)

    def apply(self, copy: keras.Model) -> None:
        """Gives `copy` these flags, LoRA's settings and the exclusions from weight decay.

        If anything changes, `copy` gets an optimizer without state, to be built for that.
        """
        if len(all_layers(copy)) == len(self.layers):
            adapters.enable(copy, self.lora)
        own = Trainability.of(copy)
        if own == self or (own.is_plain and self.is_plain):
            return
        if (len(own.layers), len(own.weights)) != (len(self.layers), len(self.weights)):
            raise SparkTFError(
                "A copy of this model has other layers than the model, so sparktf cannot tell "
                "which of them are frozen. Pass a function that builds and freezes it."
            )
        # Outer layers come first, and each passes its flag on to all that it holds.
        parts, flags = [*all_layers(copy), *weights_of(copy)], [*self.layers, *self.weights]
        for part, flag in zip(parts, flags, strict=True):
            if part.trainable != flag:
                part.trainable = flag
        if is_built(_inner_optimizer_of(copy)):
            compile_again(copy)
        if (own.undecayed, own.undecayed_names) != (self.undecayed, self.undecayed_names):
            weights = weights_of(copy)
            excluded = [weights[position] for position in self.undecayed]
            _inner_optimizer_of(copy).exclude_from_weight_decay(
                excluded, list(self.undecayed_names)
            )


def _inner_optimizer_of(model: keras.Model) -> keras.Optimizer:
    optimizer = getattr(model, "optimizer", None)
    return getattr(optimizer, "inner_optimizer", optimizer)
