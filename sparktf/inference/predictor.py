"""The function that runs in the UDF: Arrow batches of features in, predictions out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparktf.columns import arrays
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import size_of
from sparktf.columns.missing import MissingRule
from sparktf.inference import cache, predictions
from sparktf.model.signature import Signature

# Rows go through the model in slices whose widest tensor fits a processor's cache, if it can.
_PREFERRED_VALUES = 1 << 18
_CALL_VALUES = 1 << 20
_MOST_VALUES = 1 << 26
_FEWEST_ROWS = 32


@dataclass(frozen=True)
class Predictor:
    model_id: str
    fetch: Callable[[], bytes]
    signature: Signature
    columns: tuple[str, ...]  # the user's name for each field of a batch
    rule: MissingRule
    task: str
    result: pa.StructType
    use_gpu: bool
    is_local: bool

    def __call__(self, batches: Iterator[pa.StructArray]) -> Iterator[pa.StructArray]:
        serve = None
        for batch in batches:
            columns = dict(zip(self.columns, batch.flatten(), strict=True))
            complete, counts = self.rule.inspect(columns)
            self.rule.enforce(counts, f" of a batch of {len(batch):,}")
            rows = np.arange(len(batch)) if complete is None else np.flatnonzero(complete)
            if not len(rows):
                yield pa.nulls(len(batch), self.result)
                continue
            serve = serve or cache.load(
                self.model_id, self.fetch, self._for_many_rows, self.use_gpu, self.is_local
            )
            groups = self._groups(columns, rows)
            found = pa.concat_arrays([self._predict(serve, _take(columns, at)) for at in groups])
            order = np.concatenate(groups)
            if complete is not None or (np.diff(order) != 1).any():
                places = np.full(len(batch), -1)
                places[order] = np.arange(len(order))
                found = found.take(pa.array(places, mask=places < 0))
            yield found

    @property
    def _slice_rows(self) -> int:
        widest = max(self.signature.widest, self._widest_input)
        return max(1, min(max(_PREFERRED_VALUES // widest, _FEWEST_ROWS), _MOST_VALUES // widest))

    @property
    def _widest_input(self) -> int:
        return max(1, *(size_of(feed.shape) for feed in self.signature.features))

    @property
    def _has_fixed_shapes(self) -> bool:
        ends: list[Any] = [*self.signature.features, *self.signature.outputs]
        return not any(None in each.shape for each in ends)

    def _for_many_rows(self, serve: cache.Serve) -> cache.Serve:
        from sparktf.inference.slicing import in_slices
        from sparktf.model.signature.tensors import serving_spec

        if not self._has_fixed_shapes:
            return serve
        return in_slices(serve, serving_spec(self.signature), self._slice_rows)

    def _groups(self, columns: Columns, rows: np.ndarray) -> list[np.ndarray]:
        """The rows for each call."""
        signature, most = self.signature, self._slice_rows
        if self._has_fixed_shapes:
            most = max(most, _CALL_VALUES // self._widest_input)
        alike = [rows]
        # Where the output's length follows the input's, padding would show in it.
        if any(None in output.shape for output in signature.outputs):
            ragged = [feed for feed in signature.features if feed.ragged]
            if signature.input_form == "columns" or any(feed.ragged_rank > 1 for feed in ragged):
                most = 1
            elif ragged:
                lengths = [arrays.unnest(columns[feed.columns[0]])[1][0][rows] for feed in ragged]
                kinds = np.unique(lengths, axis=1, return_inverse=True)[1].ravel()
                alike = [rows[kinds == kind] for kind in range(kinds.max() + 1)]
        return [part for each in alike for part in np.array_split(each, -(-len(each) // most))]

    def _predict(self, serve: cache.Serve, columns: Columns) -> pa.StructArray:
        from sparktf.model.signature import tensors

        signature = self.signature
        given = [tensors.from_parts(feed, feed.convert(columns)) for feed in signature.features]
        outputs = tensors.flat_outputs(signature, serve(tensors.serving_input(signature, given)))
        found = predictions.to_arrays(self.task, signature.outputs, list(map(np.asarray, outputs)))
        typed = [array.cast(field.type) for array, field in zip(found, self.result, strict=True)]
        return pa.StructArray.from_arrays(typed, fields=list(self.result))


def _take(columns: Columns, rows: np.ndarray) -> Columns:
    if rows[-1] - rows[0] + 1 == len(rows):
        return {name: array.slice(rows[0], len(rows)) for name, array in columns.items()}
    return {name: array.take(rows) for name, array in columns.items()}
