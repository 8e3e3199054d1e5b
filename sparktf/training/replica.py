"""One worker's copy of the model: which variables must equal the others', and which are its own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from sparktf.backends.base import PackedState, Steps
from sparktf.errors import SparkTFError
from sparktf.exchange.collectives import Collectives
from sparktf.model import keras_internals
from sparktf.model.libraries import is_a
from sparktf.model.reachable import reachable
from sparktf.model.state_access import (
    numpy_type,
    optimizer_variables,
    path_of,
    view_of,
    weights_of,
)
from sparktf.training.frozen import checksum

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


def metrics_of(model: keras.Model) -> list[keras.Metric]:
    return [each for each in reachable(model) if is_a(each, "Metric")]


def metric_state_of(model: keras.Model) -> list[keras.Variable]:
    return _unique(each for metric in metrics_of(model) for each in metric.variables)


class Replica:
    """One worker's copy of the model, with its variables grouped by how workers share them.

    Make it once the steps are traced, when all variables exist.
    """

    def __init__(
        self,
        model: keras.Model,
        collectives: Collectives,
        exact: bool,
        seeds: Sequence[Any] = (),
        others: Sequence[Any] = (),
        packed: PackedState | None = None,
    ) -> None:
        """`seeds` are all states of random numbers, and `others` what Keras lists nowhere."""
        self.model, self._collectives = model, collectives
        self.metrics, self.metric_state = metrics_of(model), metric_state_of(model)
        optimizers = [each for each in reachable(model) if is_a(each, "Optimizer")]
        self.optimizer_state = _unique(
            each for one in optimizers for each in optimizer_variables(one)
        )
        self.seeds, self.others, self.packed = _unique(seeds), list(others), packed
        self.statistics = _unique(
            variable
            for layer in keras_internals.all_layers(model)
            if is_a(layer, "layers.BatchNormalization") and not layer.synchronized
            for variable in layer.non_trainable_weights
        )
        self._exact = exact
        self._replicated: set[int] = set()
        # The metrics' state before the workers added their own rows. None while all have the same.
        self._shared_metrics: list[np.ndarray] | None = None
        own = set(map(id, self.statistics + self.metric_state))  # tf_keras lists metrics as weights
        self._shared = [weight for weight in weights_of(model) if id(weight) not in own]
        self.rows_seen = 0  # since the statistics were last merged

    @property
    def variables(self) -> list[keras.Variable]:
        return weights_of(self.model) + self.optimizer_state + self.seeds + self.others

    @property
    def own_state(self) -> list[keras.Variable]:
        """The variables that a step changes from this worker's rows alone."""
        totals = [each for each in self.metric_state if id(each) not in self._replicated]
        return totals + ([] if self._exact else self.statistics)

    @property
    def has_divided_metrics(self) -> bool:
        """Whether some metric sees only this worker's rows."""
        is_any_own = any(id(each) not in self._replicated for each in self.metric_state)
        return is_any_own and self._collectives.size > 1

    def use(self, steps: Steps) -> None:
        """Says which steps update the metrics from now on."""
        self._replicated = set(map(id, steps.replicated_state))

    def before_steps(self) -> None:
        """Notes the metrics' state if all workers share it, since steps will now add their rows."""
        if self._shared_metrics is None and self.has_divided_metrics:
            self._shared_metrics = values_of(self.metric_state)

    def metric_terms(self) -> list[np.ndarray]:
        """Returns this worker's terms of the sums that give the metrics' state for all rows.

        Rank 0 gives its whole state, and each other worker what its own rows have added.
        """
        values = values_of(self.metric_state)
        if self._collectives.rank == 0:
            return values
        terms = [np.zeros_like(each) for each in values]
        for at, shared in enumerate(self._shared_metrics or ()):
            if id(self.metric_state[at]) not in self._replicated:
                has_changed = values[at] != shared  # an infinity less itself would be NaN
                terms[at][has_changed] = values[at][has_changed] - shared[has_changed]
        return terms

    def take_metric_terms(self, ranks: list[list[np.ndarray]]) -> None:
        """Gives the metrics their state from the `metric_terms` of any number of workers."""
        rank, by_variable = self._collectives.rank, list(zip(*ranks, strict=True))
        values = [np.sum(terms, axis=0) for terms in by_variable]
        self._shared_metrics = None
        # The same workers go on with their own terms, so that each sum rounds as it would have.
        if len(ranks) == self._collectives.size and any(x.any() for one in ranks[1:] for x in one):
            self._shared_metrics = values_of(self.metric_state)
            for at, terms in enumerate(by_variable):
                if id(self.metric_state[at]) not in self._replicated:
                    values[at] = terms[rank] + self._shared_metrics[at] if rank else terms[0]
        assign(self.metric_state, values)

    def align(self) -> None:
        """Gives every worker rank 0's weights and seeds to start from."""
        if self._collectives.size == 1:
            return
        for variable in self._differing(self.variables):
            variable.assign(self._collectives.broadcast(np.asarray(variable.numpy())))

    def merge_statistics(self) -> None:
        """Sets BatchNormalization's moving statistics to their mean over all workers' rows."""
        if self._collectives.size > 1 and self.statistics:
            weighted = [
                each.astype(np.float64) * self.rows_seen for each in values_of(self.statistics)
            ]
            rows, *sums = self._collectives.sum_arrays([self.rows_seen, *weighted])
            if rows:
                assign(self.statistics, [each / rows for each in sums])
        self.rows_seen = 0

    def merge_metrics(self) -> None:
        """Gives every worker the metrics' state for all rows, which callbacks may read or reset."""
        if self._shared_metrics is not None:
            assign(self.metric_state, self._collectives.sum_arrays(self.metric_terms()))
        self._shared_metrics = None

    def check_agreement(self) -> None:
        if self._collectives.size == 1:
            return
        for variable in self._differing(self._shared):
            own = np.asarray(variable.numpy())
            first = self._collectives.broadcast(own)
            gap = np.abs(np.subtract(own, first, dtype=np.float64)).max()
            if self._collectives.any(gap > _ROUNDING * np.abs(first).max()):
                raise SparkTFError(
                    f"The workers disagree on {path_of(variable)}, so the model would depend on "
                    "num_workers. A callback changes it in another way on each worker, or with "
                    "exact=False a step assigns it from its rows. Use num_workers=1."
                )
            variable.assign(first)

    def check_finite(self) -> None:
        for variable in self.model.trainable_weights + self.statistics:
            value = view_of(variable)
            if value.size and not np.isfinite([value.min(), value.max()]).all():
                raise SparkTFError(
                    f"Training left NaN or infinity in {path_of(variable)}. Lower the learning "
                    "rate, scale the features, or set clipnorm on the optimizer."
                )

    def _differing(self, variables: list[keras.Variable]) -> list[keras.Variable]:
        numeric = [each for each in variables if each.dtype != "string"]
        own = [checksum(view_of(each)) for each in numeric]
        by_variable = zip(*self._collectives.gather_objects(own), strict=True)
        return [each for each, sums in zip(numeric, by_variable, strict=True) if len(set(sums)) > 1]


def _unique(variables: Iterable[keras.Variable]) -> list[keras.Variable]:
    return list({id(variable): variable for variable in variables}.values())
