"""A fit's model, from what the user gave to the job of the workers. Each backend has a subclass."""

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from sparktf._options import has_parameter
from sparktf.backends.trained import Trained
from sparktf.batches.reader import ReadingPlan
from sparktf.cluster.worker import Worker
from sparktf.columns.arrays import ColumnType
from sparktf.engine import callback_setup
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run
from sparktf.errors import SparkTFError
from sparktf.inference.passes import BatchFunction, TablePass
from sparktf.model.keras_versions import is_compiled
from sparktf.model.libraries import is_a, overrides
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets
from sparktf.staging.tables import Prepared
from sparktf.store.workspace import Workspace
from sparktf.training.outcome import FitOutcome
from sparktf.training.plans import LoopPlan

# For the model that is checked before the rows have been counted.
_SOME_STEPS = 1_000_000

FitJob = Callable[[Worker], FitOutcome]


@dataclass(frozen=True)
class Plan:
    """What the engine has decided for a fit's workers."""

    signature: Signature
    targets: Targets
    reading: ReadingPlan
    loop: LoopPlan
    seed: int


class Blueprint(ABC):
    """A backend's side of a fit: it checks the model, and makes the workers' job.

    A subclass refuses, as it is made, all that it can without a row.
    """

    model: keras.Model  # a copy of the user's
    preload: str | None  # for a `WarmPlan`
    variables: tuple[tuple[str, str], ...]  # for the workers' environment

    def __init__(self, rows: Rows, request: FitRequest) -> None:
        self.rows, self.request = rows, request
        given = request.model
        self.takes_steps = not is_a(given, "Model") and has_parameter(given, "total_steps")
        self.callbacks = callback_setup.portable(request.callbacks)

    def model_for(self, total_steps: int = _SOME_STEPS) -> Any:
        """Gives the user's model, or a function of `config` that builds it."""
        given = self.request.model
        return partial(_build_for, given, total_steps) if self.takes_steps else given

    def makes_own_labels(self, types: Mapping[str, ColumnType]) -> bool:
        """Whether the model ignores the labels that it is given, as a language model's task."""
        return False

    @abstractmethod
    def signature(self, data: Prepared) -> Signature:
        """Finds out how the model takes the columns, and what it gives."""

    @abstractmethod
    def check_state(self, signature: Signature) -> None:
        """Raises for the problems that show only once `signature` has built the model."""

    @abstractmethod
    def to_screen_with(self, signature: Signature) -> BatchFunction | None:
        """Gives `preprocess` if it is to be tried on all rows first."""

    @abstractmethod
    def identity(self, signature: Signature, run: Run) -> dict[str, str]:
        """Gives the digests that a fit must share with the run that it resumes."""

    @abstractmethod
    def settle(self, reading: ReadingPlan, total_steps: int, seed: int) -> None:
        """Takes in what is known once the rows have been counted."""

    @abstractmethod
    def adapt(self, signature: Signature, rows: TablePass, run: Run) -> bool:
        """Adapts the layers that lack their state, if asked to. Returns whether it did."""

    @abstractmethod
    def job(self, plan: Plan, workspace: Workspace, run: Run) -> FitJob: ...

    def job_after(self, error: SparkTFError, job: FitJob, workspace: Workspace) -> FitJob | None:
        """Gives another job to try, if the workers' error calls for one."""
        return None

    @abstractmethod
    def trained(self) -> Trained:
        """Gives an empty Trained, whose directory is to take the workers' result."""

    def adapted_states(self, run: Run, find: Callable[[], dict[int, Any]]) -> dict[int, Any]:
        """Returns the layers' states that a resumed run has kept, or else finds and keeps them.

        They are not found again, since quantiles may vary.
        """
        if run.is_resumed and run.adapted.exists():
            return {int(at): state for at, state in json.loads(run.adapted.read()).items()}
        states = find()
        run.adapted.write(json.dumps(states).encode())
        return states


def _build_for(build: Callable[..., Any], total_steps: int, config: dict[str, Any]) -> Any:
    takes_config = len(inspect.signature(build).parameters) > 1
    if takes_config:
        return build(config, total_steps=total_steps)
    return build(total_steps=total_steps)


def check_compiled(model: keras.Model) -> None:
    if not is_compiled(model) or (model.optimizer is None and not overrides(model, "train_step")):
        raise SparkTFError("The model is not compiled. Call model.compile(optimizer, loss) first.")
