"""Runs `preprocess` in a step, with the result that one process would get.

Nothing can look inside a Python function. So it gets the whole batch on every worker, unless it has
large or encoded rows to work on. Then it gets a worker's share, for as long as nothing shows that
this changes its result.
"""

from typing import Any

import keras
import numpy as np

from sparktf.backends.torch import arrays, generators
from sparktf.backends.torch.arrays import Preprocess, Values
from sparktf.backends.torch.split.share import Share
from sparktf.columns.feeds import size_of
from sparktf.copying.memento import objects_within
from sparktf.errors import SparkTFError
from sparktf.exchange.collectives import Collectives
from sparktf.model.signature import Signature

_LARGE_ROW = 1024  # values
_STEPS_BETWEEN_CHECKS = 64


def gathered(values: Values, collectives: Collectives) -> Values:
    return [np.concatenate(each) for each in zip(*collectives.gather_objects(values), strict=True)]


class Preprocessing:
    def __init__(
        self, preprocess: Preprocess, signature: Signature, training: bool, workers: Collectives
    ) -> None:
        self._preprocess, self._signature, self._training = preprocess, signature, training
        self._workers, self._steps = workers, 0
        found = objects_within(preprocess)
        self.seeds = [each.state for each in found if isinstance(each, keras.random.SeedGenerator)]
        features = signature.features
        is_costly = any(x.dtype == "string" or size_of(x.shape) >= _LARGE_ROW for x in features)
        self._is_divided = is_costly and not (training and self.seeds)

    def __call__(self, values: Values, share: Share | None) -> Any:
        """Gives the result for this worker's rows. Without a `share`, `values` has all rows."""
        if share is None:
            return self._run(values)
        if self._is_divided and (own := self._on_own_rows(values, share)) is not None:
            return own
        self._is_divided = False
        return self._on_all_rows(values, share)

    def _run(self, values: Values) -> Any:
        return arrays.preprocessed(self._signature, values, self._preprocess, self._training)

    def _on_all_rows(self, values: Values, share: Share) -> Any:
        whole = self._run(gathered(values, self._workers))
        return arrays.map_arrays(lambda each: each[share.start : share.start + share.count], whole)

    def _on_own_rows(self, values: Values, share: Share) -> Any:
        """Runs `preprocess` on this worker's rows alone.

        Returns None if it draws random numbers, pads its rows, or mixes them in the first batch.
        """
        seed = None if share.exact else np.random.randint(1 << 31) + self._workers.rank
        with generators.untouched(seed):
            before = generators.States.of_this_process()
            own = self._run(values)
            has_drawn = share.exact and generators.States.of_this_process() != before
        shapes = arrays.shapes_of(own)
        if (
            self._workers.gather_objects((shapes, has_drawn))
            != [(shapes, False)] * self._workers.size
        ):
            return None
        is_first, is_checked = not self._steps, self._steps % _STEPS_BETWEEN_CHECKS == 0
        self._steps += 1
        if not (is_checked and share.exact):
            return own
        with generators.untouched():
            pairs = zip(
                *map(keras.tree.flatten, [own, self._on_all_rows(values, share)]), strict=True
            )
        if not self._workers.any(not all(_are_close(*each) for each in pairs)):
            return own
        if is_first:
            return None
        raise SparkTFError(
            "`preprocess` gives a row another result beside other rows, so the model would depend "
            "on num_workers. Mix rows in a layer of the model, or use num_workers=1."
        )


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, atol=1e-6, equal_nan=True)
