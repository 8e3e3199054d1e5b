"""What the training loop asks of a backend."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from sparktf.batches.loading import Tensors

Logs = dict[str, np.ndarray]


class Steps(Protocol):
    """A model's training or test step, on one worker's share of each batch."""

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


class StepGuard(Protocol):
    """Notices what a callback does that a compiled step would not follow."""

    def check(self, is_first: bool) -> None:
        """Raises if the model no longer has the step that was compiled."""
