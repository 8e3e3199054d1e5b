"""Refuses a callback that changes the training step after it has been traced."""

import keras

from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.copying.memento import Memento
from sparktf.errors import SparkTFError
from sparktf.model import keras_internals


class TracedStepGuard:
    def __init__(self, model: keras.Model, batches: BatchSpecs, has_callbacks: bool) -> None:
        """Notes the model's state, once its step is traced. `batches` has what the step takes."""
        self._model, self._batches = model, batches
        if (
            has_callbacks
        ):  # as Keras's fit does, so that `train_on_batch` does not look like a change
            model.make_train_function()
        self._as_traced = Memento(model) if has_callbacks else None
        self._compiled = self._compilation()
        self._trained = set(map(id, model.trainable_weights))

    def check(self, is_first: bool) -> None:
        """Raises if a callback has changed the model so that Keras would run another step.

        Keras traces its step at the first batch, and again when it is told to.
        """
        now = self._compilation()
        stale = any(one is not other for one, other in zip(now, self._compiled, strict=True))
        if is_first and not self._model.run_eagerly:
            stale = stale or self._trained != set(map(id, self._model.trainable_weights))
            stale = stale or self._has_another_step()
        self._as_traced = None
        if stale:
            raise SparkTFError(
                "A callback has frozen, thawed or compiled the model, or set an attribute that its "
                "step reads, but sparktf traces the training step once, before any callback runs. "
                "Steer the step through a keras.Variable. Or train in stages: change the "
                "keras_model of one fit, and give it to the next."
            )

    def _has_another_step(self) -> bool:
        if self._as_traced is None or self._as_traced.is_current():
            return False
        model, batches = self._model, self._batches
        now, changed = Memento(model), steps.describe(model, batches).of_traces()
        self._as_traced.restore()
        try:
            return steps.describe(model, batches).difference(changed) is not None
        finally:
            now.restore()

    def _compilation(self) -> tuple[object, object]:
        return keras_internals.last_compilation(self._model), self._model.train_function
