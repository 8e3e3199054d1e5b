"""Tries a step on a few rows, to find what it needs on several workers and what it cannot have."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.collectives.operations import Collectives
from sparktf.errors import SparkTFError
from sparktf.model.copying.custom_objects import find, reachable
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import is_a, overrides
from sparktf.model.patches import steps as patches
from sparktf.model.patches.scoring import Scoring, scoring
from sparktf.training.replica import values_of
from sparktf.training.step import coupling, padding, padding_trials
from sparktf.training.step.dry_run import DryRun, dry_run
from sparktf.training.step.gathering import gathering_with
from sparktf.training.step.global_batch import Needs, own_metric_classes

_LOG = logging.getLogger("sparktf")
_COPIES = (1, 4, 16)
_TRIALS = 5


@dataclass
class Probe:
    """Leaves the model as it was."""

    model: keras.Model
    training: bool
    sample: Callable[[Iterable[int]], Any]  # what the step gets for the rows with these numbers
    collectives: Collectives
    exact: bool
    _scorings: list[Scoring] = field(default_factory=list)
    _computations: list[tuple[Any, Any]] = field(default_factory=list)
    _gathers_from_replicas: bool = False

    def needs(self, few_rows: Sequence[int], batch_size: int, pads_labels: bool) -> Needs:
        """On the first number of rows that the step takes. All workers get the same answer."""
        with dry_run(self.model, self.training) as run:
            counts = dict.fromkeys([*few_rows, batch_size])
            rows = next((count for count in counts if self._watched(run, count)), None)
            if rows is None:
                return Needs()
            has_gradients = bool(run.targets)
            flat = self._flattened() if pads_labels else set()
            if self.collectives.size == 1:
                return Needs(flattened=flat)
            if self._gathers_from_replicas:
                self._warn(
                    "The replica context's all_gather gives only one worker's rows, since sparktf "
                    "runs the step outside strategy.run. Call sparktf.all_gather(tensor) instead."
                )
            needs = Needs(flattened=flat)
            if self.exact:
                needs = self._gathering(rows, flat, is_share=rows in few_rows)
            if find(self.model):
                self._check_metrics_add_up(run, rows)
                needs.sums = self._sums(run, needs) if has_gradients else []
        return needs

    def takes(self, rows: int) -> bool:
        with dry_run(self.model, self.training) as run:
            return run.step(self.sample(range(rows)))

    def _watched(self, run: DryRun, rows: int) -> bool:
        self._scorings, self._computations = [], []
        plain = patches.plain_loss_computation(self.model)
        is_custom = _computes_own_loss(self.model)

        def score(call: Scoring) -> Any:
            self._scorings.append(call)
            return call()

        def compute_loss(model: keras.Model, *arguments: Any, **named: Any) -> Any:
            if model is self.model and is_custom:
                self._computations.append((arguments, named))
            return plain(model, *arguments, **named)

        def replica_gather(*arguments: Any, **named: Any) -> Any:
            self._gathers_from_replicas = True
            return patches.plain_replica_gather(*arguments, **named)

        # Twice the rows, by which what the user has gathered is known from a share.
        with (
            gathering_with(lambda each: tf.concat([each, each], 0)),
            patches.replica_gather(replica_gather),
            scoring(own_metric_classes(self.model), score),
            patches.loss_computation(self.model, compute_loss),
        ):
            return run.step(self.sample(range(rows)))

    def _gathering(self, rows: int, flat: set[Any], is_share: bool) -> Needs:
        calls = [each for each in self._scorings if _has_rows(each.tensors, rows)]
        computations = [each for each in self._computations if _has_rows(each, rows)]
        compute = self.model.compute_loss
        found = [each.kind in flat or coupling.couples_rows(each, is_share) for each in calls]
        couples = partial(coupling.computation_couples, compute, is_share=is_share)
        gathers = any(couples(*each) for each in computations)
        with_x = gathers and any(coupling.needs_features(compute, *each) for each in computations)
        *found, gathers, with_x = self.collectives.gather_objects([*found, gathers, with_x])[0]
        coupled = [call for call, is_coupled in zip(calls, found, strict=True) if is_coupled]
        names = ["compute_loss"] * gathers + [repr(call.part.name) for call in coupled]
        if names and self.collectives.rank == 0:
            listed = ", ".join(dict.fromkeys(names))
            print(f"These may compare or mix rows, and so get the whole batch: {listed}.")
        return Needs({call.kind for call in coupled}, flat, gathers, with_x)

    def _flattened(self) -> set[Any]:
        """The kinds that get the real positions as one row. Warns of those that get padding."""
        padded = [
            each for each in self._scorings if padding.real_positions(each.y_true) is not None
        ]
        if not any(is_a(each.part, "Loss") for each in padded):
            self._warn_of_padding("The loss", "Pass the labels unchanged to a keras.Loss")
        flat = set()
        for each in padded:
            is_one_number = each.is_function and not each.values().shape.rank
            if is_one_number and padding_trials.feels_padding(each):
                if padding_trials.feels_row_ends(each):
                    advice = "Return one value for each position or row"
                    self._warn_of_padding(repr(each.part.name), advice)
                else:
                    flat.add(each.kind)
        return flat

    def _warn_of_padding(self, part: str, advice: str) -> None:
        self._warn(
            f"{part} gets labels that are padded with zeros to the longest of their batch, and "
            f"counts the padding unless it leaves it out itself. {advice}, and sparktf does that."
        )

    def _warn(self, text: str) -> None:
        if self.collectives.rank == 0:
            _LOG.warning("%s", text)

    def _check_metrics_add_up(self, run: DryRun, rows: int) -> None:
        updates: dict[int, Callable[[], None]] = {}

        def put_off(metric: keras.Metric, *more: Any, **named: Any) -> None:
            updates[id(metric)] = partial(_check_additive, metric, more, named)

        with ExitStack() as stack:
            for kind in own_metric_classes(self.model):
                stack.enter_context(patches.metric_update(kind, put_off))
            if own_metric_classes(self.model):
                run.step(self.sample(range(rows)))
        for check in updates.values():
            check()

    def _sums(self, run: DryRun, needs: Needs) -> list[bool]:
        """For each gradient with respect to inputs, whether its target is a sum over rows."""
        plain = patches.plain_loss_computation(self.model)

        # What gets the whole batch is right however it grows.
        def score(call: Scoring) -> Any:
            is_hidden = call.kind in needs.coupled and is_a(call.part, "Loss")
            return 0 * call() if is_hidden else call()

        def compute_loss(model: keras.Model, *arguments: Any, **named: Any) -> Any:
            loss = plain(model, *arguments, **named)
            return 0 * loss if needs.gathers_for_loss and model is self.model else loss

        def all_copies(tensor: tf.Tensor) -> tf.Tensor:
            return tf.repeat(tensor[:1], _COPIES[-1], 0) if self.exact else tensor

        with (
            gathering_with(all_copies),
            scoring((), score),
            patches.loss_computation(self.model, compute_loss),
        ):
            growing = self._growing(run)
        kinds = [(of_weights, at in growing) for at, (of_weights, _) in enumerate(run.targets)]
        if (True, True) in kinds:
            raise SparkTFError(
                "The loss grows with the number of rows in a batch, through a sum that sparktf "
                "cannot see into, so workers would train another model than one machine. In "
                "add_loss or train_step, take the mean over the batch. To sum, use a keras.Loss "
                'that returns one value for each row and has reduction="sum". Or use num_workers=1.'
            )
        return [is_sum for of_weights, is_sum in kinds if not of_weights]

    def _growing(self, run: DryRun) -> set[int]:
        """The targets that grow in proportion to the rows, beyond what random layers explain."""

        def targets(copies: int) -> list[float]:
            run.step(self.sample([0] * copies))
            return [value for _, value in run.targets]

        growth: dict[int, list[np.ndarray]] = {}
        for _ in range(_TRIALS):
            for at, values in enumerate(zip(*map(targets, _COPIES), strict=False)):
                steps = np.diff(values)
                visible = abs(steps[1]) > 1e-3 * abs(values[0])
                growth.setdefault(at, []).append(steps * visible)
            totals = [np.abs(np.sum(each, axis=0)) for each in growth.values()]
            if not any(second > 1.5 * first for first, second in totals):
                return set()
        return {at for at, steps in growth.items() if _is_proportional(np.array(steps))}


def make_variables(model: keras.Model, training: bool, data: Any) -> None:
    """For run_eagerly, where no trace makes the metrics' and the optimizers' variables."""
    with dry_run(model, training):
        patches.step_of(model, training)(data)


def _computes_own_loss(model: keras.Model) -> bool:
    """A Loss with its own `__call__` gets past `scoring`, so it is judged with `compute_loss`."""
    kinds = [kind for x in reachable(model) if is_a(x, "Loss") for kind in type(x).__mro__]
    has_own_call = any("__call__" in vars(kind) and not is_keras_own(kind) for kind in kinds)
    return has_own_call or overrides(model, "compute_loss")


def _has_rows(structure: Any, rows: int) -> bool:
    tensors = [each for each in tf.nest.flatten(structure) if tf.is_tensor(each)]
    are_dense = all(isinstance(each, tf.Tensor) for each in tensors)
    return are_dense and {each.shape[0] for each in tensors if each.shape.rank} == {rows}


def _is_proportional(steps: np.ndarray) -> bool:
    first, second = steps.mean(axis=0)
    return bool(
        abs(second) > 3 * steps[:, 1].std() and 2.5 * first**2 < first * second < 7 * first**2
    )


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
