"""One worker's copy of the model: which variables must equal the others', and which are its own."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from sparktf.collectives.operations import Collectives
from sparktf.errors import SparkTFError
from sparktf.model import keras_internals
from sparktf.model.copying.custom_objects import reachable
from sparktf.model.copying.memento import Memento
from sparktf.model.libraries import is_a
from sparktf.model.object_internals import key_of
from sparktf.model.patches.steps import seed_states
from sparktf.model.proof import steps
from sparktf.model.signature.batch_specs import BatchSpecs
from sparktf.model.state_access import (
    numpy_type,
    optimizer_variables,
    path_of,
    tf_variable,
    weights_of,
)
from sparktf.training.unlisted import unlisted_variables

# Different processors round differently. Anything beyond this is a fault.
_ROUNDING = 1e-3


def values_of(variables: Iterable[keras.Variable]) -> list[np.ndarray]:
    return [np.asarray(variable.numpy()) for variable in variables]


def assign(variables: Sequence[keras.Variable], values: Iterable[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(np.asarray(value, numpy_type(variable)))


@contextmanager
def restoring(variables: Sequence[keras.Variable]) -> Iterator[None]:
    before = values_of(variables)
    try:
        yield
    finally:
        assign(variables, before)


class Replica:
    """Make it once the steps are traced, when all variables exist."""

    def __init__(
        self,
        model: keras.Model,
        collectives: Collectives,
        exact: bool,
        seeds: Sequence[keras.Variable] = (),
    ) -> None:
        """`seeds` are those outside the model."""
        self.model, self._collectives = model, collectives
        found = list(reachable(model))
        self.metrics = [each for each in found if is_a(each, "Metric")]
        self.metric_state = _unique(each for metric in self.metrics for each in metric.variables)
        optimizers = [each for each in found if is_a(each, "Optimizer")]
        self.optimizer_state = _unique(
            each for one in optimizers for each in optimizer_variables(one)
        )
        self.seeds = _unique([*seed_states(model), *seeds])
        self.statistics = _unique(
            variable
            for layer in keras_internals.all_layers(model)
            if is_a(layer, "layers.BatchNormalization") and not layer.synchronized
            for variable in layer.non_trainable_weights
        )
        # What a step changes from this worker's rows alone.
        self.own_state = self.metric_state + ([] if exact else self.statistics)
        own = set(map(id, self.statistics + self.metric_state))  # tf_keras lists metrics as weights
        self._shared = [weight for weight in weights_of(model) if id(weight) not in own]
        outside = {key_of(tf_variable(each)) for each in seeds}
        self.others = [each for each in unlisted_variables(model) if key_of(each) not in outside]
        self._watched: tuple[Memento, BatchSpecs] | None = None
        self.rows_seen = 0  # since the statistics were last merged
        self._as_traced = self._compilation()
        self._trained = set(map(id, model.trainable_weights))

    @property
    def variables(self) -> list[keras.Variable]:
        return weights_of(self.model) + self.optimizer_state + self.seeds + self.others

    def watch_attributes(self, batches: BatchSpecs) -> None:
        """From now until the first step, before which Keras would still heed a callback."""
        self._watched = Memento(self.model), batches

    def align(self) -> None:
        """Starts from rank 0's weights and seeds."""
        if self._collectives.size == 1:
            return
        for variable in self._differing(self.variables):
            variable.assign(self._collectives.broadcast(np.asarray(variable.numpy())))

    def merge_statistics(self) -> None:
        """BatchNormalization's moving statistics become the mean over all workers' rows."""
        if self._collectives.size > 1 and self.statistics:
            weighted = [
                each.astype(np.float64) * self.rows_seen for each in values_of(self.statistics)
            ]
            rows, *sums = self._collectives.sum_arrays([self.rows_seen, *weighted])
            if rows:
                assign(self.statistics, [each / rows for each in sums])
        self.rows_seen = 0

    def merge_metrics(self) -> None:
        """After the last step, for a model that lists their state among its weights."""
        listed = set(map(id, weights_of(self.model)))
        if self._collectives.size > 1 and any(id(each) in listed for each in self.metric_state):
            assign(self.metric_state, self._collectives.sum_arrays(values_of(self.metric_state)))

    def check_agreement(self) -> None:
        if self._collectives.size == 1:
            return
        for variable in self._differing(self._shared):
            own = np.asarray(variable.numpy())
            first = self._collectives.broadcast(own)
            gap = np.abs(np.subtract(own, first, dtype=np.float64)).max()
            if self._collectives.anyone(gap > _ROUNDING * np.abs(first).max()):
                raise SparkTFError(
                    f"The workers disagree on {path_of(variable)}, so the model would depend on "
                    "num_workers. A layer, train_step or callback changes it from one worker's "
                    "rows or random numbers, not from GradientTape.gradient. Use num_workers=1."
                )
            variable.assign(first)

    def check_step_is_current(self, is_first: bool) -> None:
        """Keras traces its step at the first batch, and again when it is told to."""
        now = self._compilation()
        stale = any(one is not other for one, other in zip(now, self._as_traced, strict=True))
        if is_first and not self.model.run_eagerly:
            stale = stale or self._trained != set(map(id, self.model.trainable_weights))
            stale = stale or self._has_another_step()
        self._watched = None
        if stale:
            raise SparkTFError(
                "A callback has frozen, thawed or compiled the model, or set an attribute that its "
                "step reads, but sparktf traces the training step once, before any callback runs. "
                "Steer the step through a keras.Variable. Or train in stages: change the "
                "keras_model of one fit, and give it to the next."
            )

    def _has_another_step(self) -> bool:
        if self._watched is None or self._watched[0].is_current():
            return False
        as_traced, batches = self._watched
        now, changed = Memento(self.model), steps.describe(self.model, batches).of_traces()
        as_traced.restore()
        try:
            return steps.describe(self.model, batches).difference(changed) is not None
        finally:
            now.restore()

    def check_finite(self) -> None:
        for variable in self.model.trainable_weights + self.statistics:
            if not np.isfinite(variable.numpy()).all():
                raise SparkTFError(
                    f"Training left NaN or infinity in {path_of(variable)}. Lower the learning "
                    "rate, scale the features, or set clipnorm on the optimizer."
                )

    def _compilation(self) -> tuple[object, object]:
        return keras_internals.last_compilation(self.model), self.model.train_function

    def _differing(self, variables: list[keras.Variable]) -> list[keras.Variable]:
        numeric = [each for each in variables if each.dtype != "string"]
        own = [zlib.crc32(np.ravel(each.numpy()).view(np.uint8).data) for each in numeric]
        by_variable = zip(*self._collectives.gather_objects(own), strict=True)
        return [each for each, sums in zip(numeric, by_variable, strict=True) if len(set(sums)) > 1]


def _unique(variables: Iterable[keras.Variable]) -> list[keras.Variable]:
    return list({id(variable): variable for variable in variables}.values())
