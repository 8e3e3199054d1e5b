"""What the rest of sparktf asks of a backend. `_backend.module` finds these in its package:

driver.blueprint       Blueprint, a subclass of that in engine/blueprint.py
driver.evaluation      evaluator_of(trained), which gives an Evaluator: see engine/evaluation.py
driver.wrapping        wrap(...), which gives a Trained or a PendingModel for a model from elsewhere
driver.saved_code      parts(...) and restore(...), for the objects that a saved estimator holds
driver.adaptation      observer_of_columns(...), for sparktf.adapt
saved.trained_model    TrainedModel, a subclass of that in trained.py
scoring.scorer         load(...), which gives a Score in one of Spark's tasks
scoring.served         Scorer, which scores without Spark for MLflow
step.gathering         all_gather

A job of the backend's own gives the training loop its Steps.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from sparktf.batches.loading import Tensors
from sparktf.columns.arrays import Columns

Logs = dict[str, np.ndarray]
Score = Callable[[Columns], list[np.ndarray]]  # gives each output, or raises a RowError


@dataclass(frozen=True)
class SentModel:
    """What the driver gives a task, so that it can load a model for scoring."""

    model_id: str
    fetch: Callable[[], bytes]  # gives its `scoring_files`, packed
    use_gpu: bool
    is_local: bool
    settings: Mapping[str, Any]  # those of the model's driver


class Tables(Protocol):
    """The tables whose unused rows fall behind in training.

    Only the training step may see those rows before they have caught up.
    """

    steps_behind: int  # since all rows were last up to date

    @property
    def spared_values(self) -> int:
        """The size of the tables of which a step updates only the used rows, lazily or not."""

    def admit(self, steps: int) -> int:
        """Returns how many of these steps to take now, at least one, and counts them."""

    def catch_up(self) -> None:
        """Brings the weights and the optimizer's state up to date."""

    def catching_up_on_use(self) -> AbstractContextManager[None]:
        """Returns a context in which the first use of a table makes all tables catch up.

        It is for the user's code between steps.
        """

    def backlog(self) -> list[np.ndarray]:
        """Returns the steps that the rows have missed, for a checkpoint of them as they are."""

    def take_backlog(self, arrays: list[np.ndarray]) -> None:
        """Takes up a `backlog`, once the variables have the values that belong to it."""


class Steps(Protocol):
    """A model's training or test step, on one worker's share of each batch."""

    tables: Tables  # a test step has none
    # The metrics' variables that every worker updates from the whole batch. For the others, the
    # state of all rows is the sum of the workers' states.
    replicated_state: Sequence[Any]

    def run(self, tensors: Tensors, sizes: np.ndarray, totals: np.ndarray) -> Logs:
        """Takes one step for each entry of `sizes`, and returns the logs of the last.

        A training step computes the gradients of its share, sums them over the workers, and
        updates the weights. `tensors` has the shares end to end, and `totals` the rows of the
        whole batches. With a size of 0 it has a filler, which counts for nothing. Every worker
        must take the same number of steps in one call.
        """

    def at_edge_of_pass(self) -> None:
        """Draws what Keras does before the first step of a pass, and after its last."""

    def exchange_seconds(self) -> float:
        """Returns how long all steps so far have spent in the exchange."""


class PackedState(Protocol):
    """What steps change besides Keras's variables. It is the same on all workers."""

    def pack(self) -> np.ndarray: ...

    def unpack(self, packed: np.ndarray) -> None: ...


class StepGuard(Protocol):
    """Notices what a callback does that a compiled step would not follow."""

    def check(self, is_first: bool) -> None:
        """Raises if the model no longer has the step that was compiled."""

    def check_validation(self) -> None:
        """Raises if Keras, which compiles its test step only now, would get another."""
