"""Puts one worker's model, rows and steps together."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from sparktf.backends.torch import arrays, generators, keras_internals
from sparktf.backends.torch.arrays import Preprocess
from sparktf.backends.torch.step.batches import Batches
from sparktf.backends.torch.step.module_state import ModuleState
from sparktf.backends.torch.step.steps import Steps, TimedTransport
from sparktf.batches.reader import Reader
from sparktf.copying.trials import left_as_it_was
from sparktf.exchange.collectives import Collectives
from sparktf.model import state_access
from sparktf.model.keras_internals import seed_states
from sparktf.model.libraries import is_a, overrides
from sparktf.model.reachable import reachable
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets
from sparktf.training.replica import Replica, metric_state_of, restoring
from sparktf.training.step_runner import StepRunner

_SAMPLE_ROWS = 4


@dataclass(frozen=True)
class Assembly:
    model: keras.Model
    preprocess: Preprocess | None
    signature: Signature
    targets: Targets
    collectives: Collectives
    exact: bool = True
    callbacks: Sequence[Any] = ()

    def runners(self, readers: dict[bool, Reader]) -> tuple[Replica, dict[bool, StepRunner]]:
        """Builds the model, and returns its replica and a step runner for each reader.

        In both dicts, the key True is for training and False for validation.
        """
        model, transport = self.model, TimedTransport(self.collectives.transport)
        described = self.signature, self.targets, self.preprocess
        batches = {x: Batches(*described, x, Collectives(transport), self.exact) for x in readers}
        seeds = [
            x for one in batches.values() if one.preprocessing for x in one.preprocessing.seeds
        ]
        for training, reader in readers.items():
            sample = partial(_sample, reader, batches[training], seeds)
            self._build(training, sample, min(reader.schedule.batch_size, reader.schedule.rows))
        seeds += seed_states(model)
        replica = Replica(model, self.collectives, exact=True, seeds=seeds)
        listed = replica.variables + replica.metric_state
        replica.packed = state = ModuleState(model, listed, self.callbacks)
        replica.align()
        steps = partial(Steps, state=state, transport=transport, metric_state=replica.metric_state)
        return replica, {
            training: StepRunner(
                steps(model, training, batches[training]), reader, replica, self.collectives
            )
            for training, reader in readers.items()
        }

    def _build(self, training: bool, sample: Callable[[int], Any], batch_size: int) -> None:
        """Makes all variables, which a checkpoint must find."""
        model = self.model
        if keras_internals.has_unbuilt_parts(model):
            generators.draw_for_an_iterator()
        states = [(each, each.numpy().copy()) for each in seed_states(model)]
        data = sample(_SAMPLE_ROWS)
        try:
            # Keras's build uses up a batch's numbers if the model draws any when it predicts.
            is_random = self.signature.is_random
            keras_internals.build_as_fit_does(model, sample(batch_size) if is_random else data)
        except RuntimeError:  # it may need more rows, as a loss of the hardest eight does
            for state, value in states:
                state.assign(value)
            keras_internals.build_as_fit_does(model, data := sample(batch_size))
        if overrides(model, "train_step" if training else "test_step"):
            self._dry_run(training, data)
        model.reset_metrics()

    def _dry_run(self, training: bool, data: Any) -> None:
        """Runs the user's own step once, without its updates, and then restores the state.

        Such a step may build further optimizers and metrics as it first runs.
        """
        model = self.model
        optimizers = [each for each in reachable(model) if is_a(each, "Optimizer")]
        changing = [*model.variables, *seed_states(model)]
        listed = [x for each in optimizers for x in each.variables] + metric_state_of(model)
        state = ModuleState(model, changing + listed)
        packed = state.pack()
        for optimizer in optimizers:
            vars(optimizer)["apply"] = partial(_build_only, optimizer)
        try:
            # If it fails, so does the real step, with a traceback that makes sense.
            with (
                generators.untouched(),
                left_as_it_was(model),
                restoring(changing),
                suppress(Exception),
            ):
                (model.train_step if training else model.test_step)(data)
        finally:
            for optimizer in optimizers:
                del vars(optimizer)["apply"]
            state.unpack(packed)


def _sample(reader: Reader, batches: Batches, seeds: list[Any], rows: int) -> Any:
    values = list(map(arrays.from_parts, batches.feeds, reader.sample(range(rows))))
    with generators.untouched(), restoring(seeds):
        data = batches.of_all_rows(values).data
    batches.wait_for_copies()
    return data


def _build_only(optimizer: keras.Optimizer, grads: Any, trainable_variables: Any = None) -> None:
    if not optimizer.built:
        state_access.build(optimizer, trainable_variables)
