"""The description of the user's own model, which each worker holds its copy against."""

from dataclasses import dataclass

import keras

from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.proof.description import Description
from sparktf.backends.tensorflow.settings import Settings
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.errors import SparkTFError

_DIFFERS = "The copy of the model is not the driver's own model"


@dataclass(frozen=True)
class Expectation:
    batches: BatchSpecs
    description: Description

    @classmethod
    def of(
        cls,
        model: keras.Model,
        batches: BatchSpecs,
        preprocess: Preprocess | None = None,
        chosen: Settings | None = None,
    ) -> "Expectation":
        return cls(batches, steps.describe(model, batches, preprocess, chosen))

    def check(self, copy: keras.Model, preprocess: Preprocess | None = None) -> None:
        found = steps.describe(copy, self.batches, preprocess)
        if difference := self.description.difference(found):
            raise SparkTFError(
                f"{_DIFFERS}: it differs in {difference}. That code depends on something that a "
                "copy does not get, such as a change to an installed module, a module that it "
                "imports within a function, an environment variable, or an attribute that cannot "
                "be pickled. Read that once, and keep the value in an attribute."
            )


def is_about_a_difference(error: SparkTFError) -> bool:
    """Returns whether an error says that a worker's copy differs from the driver's model.

    It goes by the message, since a worker's error reaches the driver as text.
    """
    return _DIFFERS in str(error)
