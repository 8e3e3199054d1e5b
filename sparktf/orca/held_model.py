"""The one Keras model that an Estimator keeps at the driver between calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from sparktf.model.copying.state import ModelState
from sparktf.model.copying.trainability import Trainability
from sparktf.model.keras_internals import last_compilation
from sparktf.model.keras_versions import stated_inputs
from sparktf.model.saved import writing
from sparktf.model.saved.rebuilding import Rebuild
from sparktf.model.saved.trained_model import TrainedModel
from sparktf.model.signature import ColumnSpec, Signature, planning


@dataclass
class HeldModel:
    model: keras.Model
    create: Callable[[], keras.Model] | None = None
    # What its inputs last were. A subclassed model does not state them itself.
    signature: Signature | None = None

    def __post_init__(self) -> None:
        self._as_created = last_compilation(self.model)

    def for_workers(self) -> Any:
        """The engine's `model`: the model itself, or a function that makes its like."""
        if self.create is None or last_compilation(self.model) is not self._as_created:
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
        if self.signature is not None and (self.signature.unservable or not inputs):
            return self.signature.bound_to(feature_cols) if feature_cols else self.signature
        any_columns = [f"x{index}" for index in range(len(inputs or "x"))]
        return planning.plan_trained(self.model, feature_cols or any_columns)

    def as_trained(self, feature_cols: ColumnSpec | None = None) -> TrainedModel:
        trained = TrainedModel()
        writing.write_model(self.model, self.signature_for(feature_cols), None, trained.directory)
        return trained
