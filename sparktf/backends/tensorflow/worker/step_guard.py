"""Refuses a callback that changes a step after it has been traced."""

import keras

from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.copying.memento import Memento
from sparktf.errors import SparkTFError
from sparktf.model import keras_internals

_ADVICE = "Steer the step through a keras.Variable."


class TracedStepGuard:
    def __init__(self, model: keras.Model, batches: BatchSpecs, has_callbacks: bool) -> None:
        """Notes the model's state, once its steps are traced. `batches` has what they take."""
        self._model, self._batches = model, batches
        self._as_traced = Memento(model) if has_callbacks and not model.run_eagerly else None
        self._compilation = keras_internals.last_compilation(model)
        self._train_function = model.train_function
        self._trained = set(map(id, model.trainable_weights))

    def check(self, is_first: bool) -> None:
        """Raises if a callback has changed the model so that Keras would run another step.

        Keras traces its step at the first batch, and again when it is told to.
        """
        model = self._model
        stale = keras_internals.last_compilation(model) is not self._compilation
        would_be_traced = is_first or model.train_function is not self._train_function
        self._train_function = model.train_function
        if would_be_traced and not (stale or model.run_eagerly):
            stale = self._trained != set(map(id, model.trainable_weights))
            stale = stale or self._has_another("train_step")
        if stale:
            raise SparkTFError(
                "A callback has frozen, thawed or compiled the model, or set an attribute that its "
                "step reads, but sparktf traces the training step once, before any callback runs. "
                f"{_ADVICE} Or train in stages: change the keras_model of one fit, and give it to "
                "the next."
            )

    def check_validation(self) -> None:
        if self._has_another("test_step"):
            raise SparkTFError(
                "A callback has set an attribute that validation reads, but sparktf traces the "
                f"test step once, before any callback runs. {_ADVICE}"
            )

    def _has_another(self, step: str) -> bool:
        if self._as_traced is None or self._as_traced.is_current():
            return False
        model, batches = self._model, self._batches.only(step)
        now, changed = Memento(model), steps.describe(model, batches).of_traces()
        self._as_traced.restore()
        try:
            return steps.describe(model, batches).difference(changed) is not None
        finally:
            now.restore()
