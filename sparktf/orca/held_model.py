"""The one Keras model that an Estimator keeps at the driver between calls."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import keras

from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.copying.trainability import Trainability
from sparktf.backends.tensorflow.saved import writing
from sparktf.backends.tensorflow.saved.rebuilding import Rebuild
from sparktf.backends.tensorflow.saved.trained_model import TrainedModel
from sparktf.backends.tensorflow.signature import planning
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.copying.state import ModelState
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import last_compilation
from sparktf.model.keras_versions import stated_inputs
from sparktf.model.signature import ColumnSpec, Signature


@dataclass
class HeldModel:
    model: keras.Model
    create: Callable[[], keras.Model] | None = None
    # What its inputs last were. A subclassed model does not state them itself.
    signature: Signature | None = None
    has_lost_optimizer: bool = False  # whether its file had a state that could not be restored

    def __post_init__(self) -> None:
        self._as_created = last_compilation(self.model)

    def check_can_train(self) -> None:
        if self.has_lost_optimizer and last_compilation(self.model) is self._as_created:
            raise SparkTFError(
                "The optimizer's state in the loaded file does not fit Keras 3, so training would "
                "not go on where it stopped. To start the optimizer afresh, compile get_model() "
                "again. To keep the state, load the file with TF_USE_LEGACY_KERAS=1."
            )

    def for_workers(self) -> Any:
        """The engine's `model`: the model itself, or a function if it cannot be copied."""
        if self.create is None or last_compilation(self.model) is not self._as_created:
            return self.model
        with suppress(SparkTFError):
            ModelSource.of(self.model)
            return self.model
        return Rebuild(
            create=self.create,
            state=ModelState.of(self.model),
            signature=self.signature,
            trainability=Trainability.of(self.model),
        )

    def take(self, state: ModelState, signature: Signature | None) -> None:
        if signature:
            planning.build_if_needed(self.model, signature, None)
        state.restore(self.model)
        self.signature = signature

    def signature_for(self, feature_cols: ColumnSpec | None = None) -> Signature:
        inputs = stated_inputs(self.model)
        if self.signature is not None and (not self.signature.can_be_called or not inputs):
            return self.signature.bound_to(feature_cols) if feature_cols else self.signature
        any_columns = [f"x{index}" for index in range(len(inputs or "x"))]
        return planning.plan_trained(self.model, feature_cols or any_columns)

    def batches(self) -> BatchSpecs:
        """Returns the specs of the batches that the model predicts on. Empty if unknown."""
        with suppress(SparkTFError):
            return BatchSpecs.of(self.model, self.signature_for(), None)
        return BatchSpecs({})

    def as_trained(self, feature_cols: ColumnSpec | None = None) -> TrainedModel:
        """Writes the model's graphs into a TrainedModel that serves for scoring alone."""
        trained = TrainedModel()
        writing.write_graphs(self.model, self.signature_for(feature_cols), None, trained.directory)
        return trained
