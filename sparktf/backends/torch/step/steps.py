"""A model's own `train_step` or `test_step`, on tensors that act as the whole batch."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np
import torch

from sparktf.backends.base import Logs, Tables
from sparktf.backends.torch import arrays, generators
from sparktf.backends.torch.split.data_attribute import following_data
from sparktf.backends.torch.step import padding
from sparktf.backends.torch.step.batches import Batch, Batches
from sparktf.backends.torch.step.module_state import ModuleState
from sparktf.batches.loading import Tensors
from sparktf.exchange.transport import Transport
from sparktf.training.metrics import flat_logs


class TimedTransport(Transport):
    def __init__(self, inner: Transport) -> None:
        super().__init__(inner.rank, inner.size)
        self.name, self._inner, self.seconds = inner.name, inner, 0.0

    def sum(self, array: np.ndarray) -> np.ndarray:
        return self._timed(self._inner.sum, array)

    def gather(self, vector: np.ndarray) -> np.ndarray:
        return self._timed(self._inner.gather, vector)

    def _timed(self, exchange: Any, array: np.ndarray) -> np.ndarray:
        began = time.perf_counter()
        found: np.ndarray = exchange(array)
        self.seconds += time.perf_counter() - began
        return found


class DenseTables:
    """Tables whose rows never fall behind. See `backends.base.Tables`.

    On PyTorch, Keras updates every row of a table at each step.
    """

    steps_behind = spared_values = 0

    def admit(self, steps: int) -> int:
        return steps

    def catch_up(self) -> None:
        """Does nothing, since no row is ever behind."""

    def catching_up_on_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def backlog(self) -> list[np.ndarray]:
        return []

    def take_backlog(self, arrays: list[np.ndarray]) -> None:
        """Does nothing, since there is never a backlog."""


class Steps:
    """Calls a model's own training or test step on each batch. See `backends.base.Steps`."""

    def __init__(
        self,
        model: keras.Model,
        training: bool,
        batches: Batches,
        state: ModuleState,
        transport: TimedTransport,
        metric_state: Sequence[Any],
    ) -> None:
        """`transport` is the one that `batches` exchanges over."""
        self._model, self._training, self._batches = model, training, batches
        self._state, self._transport = state, transport
        self.tables: Tables = DenseTables()
        self.replicated_state = metric_state
        self._reported: set[str] = set()

    def run(self, tensors: Tensors, sizes: np.ndarray, totals: np.ndarray) -> Logs:
        if self._model.training != self._training:
            self._model.train(self._training)
        for batch in self._each_batch(tensors, sizes, totals):
            logs = self._step(batch)
        return logs

    def at_edge_of_pass(self) -> None:
        generators.draw_for_an_iterator()

    def exchange_seconds(self) -> float:
        return self._transport.seconds

    def _each_batch(
        self, tensors: Tensors, sizes: np.ndarray, totals: np.ndarray
    ) -> Iterator[Batch]:
        """Yields the batches, and starts the next one's copy to a GPU before it yields each.

        It does not work ahead with `preprocess`, which may draw from the step's generator, and must
        do so in its turn.
        """
        batches, ends = self._batches, np.cumsum(sizes)
        values = list(map(arrays.from_parts, batches.feeds, tensors))
        made = (
            batches.of_share([each[end - size : end] for each in values], int(total))
            for end, size, total in zip(ends, sizes, totals, strict=True)
        )
        upcoming = None
        while batch := upcoming or next(made, None):
            batches.wait_for_copies()
            upcoming = None if batches.preprocessing else next(made, None)
            yield batch

    def _step(self, batch: Batch) -> Logs:
        model = self._model
        with (
            torch.set_grad_enabled(self._training),
            padding.real_positions_only(model, batch.real),
            following_data() if batch.share else nullcontext(),
        ):
            logs = (model.train_step if self._training else model.test_step)(batch.data)
        found = {
            name: keras.ops.convert_to_numpy(value) if torch.is_tensor(value) else np.asarray(value)
            for name, value in flat_logs(logs).items()
        }
        if share := batch.share:
            self._state.gather_buffers()
            share.end()
            if self._transport.rank == 0 and (new := share.gathering_operations - self._reported):
                self._reported |= new
                print(f"These operations get the whole batch: {', '.join(sorted(new))}.")
        return found
