"""Tries the user's own code on copies of one row, to find what several workers would get wrong."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.errors import SparkTFError
from sparktf.model import keras_internals
from sparktf.model.copying.custom_objects import find, is_keras_own, reachable
from sparktf.model.patches import steps as patches
from sparktf.training.replica import restoring, values_of
from sparktf.training.step.global_batch import (
    CallSite,
    call_site,
    is_variable,
    layers_that_sum_activity,
)

_COPIES = (1, 4, 16)
_TRIALS = 5


def check_divisible(model: keras.Model, copies_of_row: Callable[[int], Any]) -> set[CallSite]:
    """Refuses a model whose batches cannot be divided among workers. Leaves the model as it was.

    Returns the places where the step differentiates a sum over rows with respect to its inputs.
    """
    if not find(model):
        return set()
    with _dry_run(model) as trial:
        sums = trial.sums(copies_of_row)
    for metric, (more, named) in trial.updates.values():
        _check_additive(metric, more, named)
    if sums & trial.of_variables:
        raise SparkTFError(
            "The loss grows with the number of rows in a batch, through a sum that sparktf cannot "
            "see into, so workers would train another model than one machine. In a custom loss, "
            "add_loss or train_step, take the mean over the batch. To sum, use a keras.Loss that "
            'returns one value for each row and has reduction="sum". Or use num_workers=1.'
        )
    return sums


def make_variables(model: keras.Model, training: bool, data: Any) -> None:
    """For run_eagerly, where no trace makes the metrics' and the optimizers' variables."""
    with _dry_run(model):
        (model.train_step if training else model.test_step)(data)


class _Trial:
    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self.targets: dict[CallSite, float] = {}
        self.of_variables: set[CallSite] = set()
        self.updates: dict[int, tuple[keras.Metric, Any]] = {}

    def sums(self, copies_of_row: Callable[[int], Any]) -> set[CallSite]:
        """The targets that grow in proportion to the rows, beyond what random layers explain."""
        growth: dict[CallSite, list[np.ndarray]] = {}
        for _ in range(_TRIALS):
            seen = [self._run(copies_of_row(count)) for count in _COPIES]
            for site in set.intersection(*map(set, seen)):
                values = np.array([each[site] for each in seen])
                steps = np.diff(values)
                visible = abs(steps[1]) > 1e-3 * abs(values[0])
                growth.setdefault(site, []).append(steps * visible)
            totals = [np.abs(np.sum(each, axis=0)) for each in growth.values()]
            if not any(second > 1.5 * first for first, second in totals):
                return set()
        return {site for site, steps in growth.items() if _is_proportional(np.array(steps))}

    def _run(self, data: Any) -> dict[CallSite, float]:
        self.targets = {}
        with suppress(Exception):  # the real step will raise it, with a traceback that makes sense
            self._model.train_step(data)
        return self.targets


def _is_proportional(steps: np.ndarray) -> bool:
    first, second = steps.mean(axis=0)
    return bool(
        abs(second) > 3 * steps[:, 1].std() and 2.5 * first**2 < first * second < 7 * first**2
    )


@contextmanager
def _dry_run(model: keras.Model) -> Iterator[_Trial]:
    """Steps taken in here leave no trace, but for new variables."""
    trial = _Trial(model)

    def gradient(tape: Any, target: Any, sources: Any, *more: Any, **named: Any) -> Any:
        site = call_site()
        scalars = [each for each in tf.nest.flatten(target) if each.shape.rank == 0]
        trial.targets[site] = sum(map(float, scalars))
        if not any(map(is_variable, tf.nest.flatten(sources))):
            return patches.plain_gradient(tape, target, sources, *more, **named)
        trial.of_variables.add(site)
        return tf.nest.map_structure(tf.zeros_like, sources)

    def reduce(values: Any, sample_weight: Any = None, mask: Any = None, **named: Any) -> Any:
        # Keras's own sum is handled exactly, so it must not be found here.
        named |= {"reduction": "sum_over_batch_size"} if named.get("reduction") == "sum" else {}
        return patches.plain_loss_reduction(values, sample_weight, mask, **named)

    def update(metric: keras.Metric, *more: Any, **named: Any) -> None:
        trial.updates[id(metric)] = metric, (more, named)

    def apply(optimizer: keras.Optimizer, grads: Any, trainable_variables: Any = None) -> None:
        if not optimizer.built:
            optimizer.build(list(trainable_variables))

    def parts(kind: type) -> list[Any]:
        return [each for each in reachable(model) if isinstance(each, kind)]

    with ExitStack() as stack:
        stack.callback(
            lambda: [each.reset_state() for each in parts(keras.Metric) if each.variables]
        )
        stack.enter_context(restoring([*model.variables, keras_internals.global_seed_state()]))
        stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
        tf.config.run_functions_eagerly(True)
        stack.enter_context(patches.gradient(gradient))
        stack.enter_context(patches.loss_reduction(reduce))
        summing = layers_that_sum_activity(model)  # handled exactly too
        stack.enter_context(patches.scaled_activity_penalties(summing, lambda rows: 1 / len(rows)))
        for kind in set(map(type, parts(keras.Optimizer))):
            stack.enter_context(patches.optimizer_apply(kind, apply))
        for kind in {type(each) for each in parts(keras.Metric) if not is_keras_own(type(each))}:
            stack.enter_context(patches.metric_update(kind, update))
        yield trial


def _check_additive(metric: keras.Metric, more: Any, named: Any) -> None:
    metric.reset_state()
    metric.update_state(*more, **named)
    once = values_of(metric.variables)
    metric.update_state(*more, **named)
    pairs = zip(once, values_of(metric.variables), strict=True)
    metric.reset_state()
    if not all(np.allclose(2 * first, second, atol=0, equal_nan=True) for first, second in pairs):
        raise SparkTFError(
            f"The state of the metric {metric.name!r} is not a sum over batches, so the workers' "
            "states cannot be merged. Keep totals and counts in it, or use num_workers=1."
        )
