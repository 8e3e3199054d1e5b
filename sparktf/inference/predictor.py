"""The function that runs in the UDF: Arrow batches of features in, predictions out."""

import functools
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparktf import _backend
from sparktf._arithmetic import ceil_div
from sparktf.backends.base import Score, Scoring
from sparktf.columns import arrays
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.columns.failing_rows import Failure, by_halves
from sparktf.columns.feeds import size_of
from sparktf.columns.missing import MissingRule
from sparktf.errors import SparkTFError
from sparktf.inference import predictions
from sparktf.model.signature import Signature

_LOG = logging.getLogger("sparktf")
# Rows go through the model in slices whose widest tensor fits a processor's cache, if it can.
_PREFERRED_VALUES = 1 << 18
_CALL_VALUES = 1 << 20
_MOST_VALUES = 1 << 26
_FEWEST_ROWS = 32
_ROWS_TO_SORT = 2048  # in one call of a model that groups them by length
_RESULT_VALUES = 1 << 21
_TYPICAL_LENGTH = 128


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
    vectors: tuple[str, ...] = ()  # see `predictions.to_arrays`
    settings: Mapping[str, Any] | None = None  # those of the model's driver

    def for_types(self, given: Sequence[ColumnType]) -> "Predictor":
        """Once the type of each of `columns` is known."""
        types = dict(zip(self.columns, given, strict=True))
        for feed in self.signature.features:
            feed.check_types(types)
        return replace(self, rule=MissingRule.of(self.rule.mode, types))

    def __call__(self, batches: Iterator[pa.StructArray]) -> Iterator[pa.StructArray]:
        """Spark bounds the bytes of what it sends, but not of what comes back."""
        options = self.use_gpu, self.is_local, self.settings, self._slice_rows
        scoring = Scoring(self.model_id, self.fetch, self.signature, *options)
        scorer = _backend.module("scoring.scorer", self.signature.backend)
        serve = functools.cache(lambda: scorer.load(scoring))
        for batch in batches:
            columns = dict(zip(self.columns, batch.flatten(), strict=True))
            complete, counts = self.rule.inspect(columns)
            self.rule.enforce(counts, f" of a batch of {len(batch):,}")
            complete = np.ones(len(batch), bool) if complete is None else complete
            most = max(1, _RESULT_VALUES // self._output_values(columns))
            for start in range(0, len(batch), most):
                part = {name: array.slice(start, most) for name, array in columns.items()}
                yield self._predict_in_order(serve, part, complete[start : start + most])

    def _predict_in_order(
        self, serve: Callable[[], Score], columns: Columns, complete: np.ndarray
    ) -> pa.StructArray:
        rows = np.flatnonzero(complete)
        if not len(rows):
            return pa.nulls(len(complete), self.result)
        predict = functools.partial(self._predict, serve(), columns)
        worked = []
        for group in self._groups(columns, rows):
            for outcome in by_halves(predict, group):
                if isinstance(outcome, Failure):
                    self._report(outcome, columns)
                else:
                    worked.append(outcome)
        if not worked:
            return pa.nulls(len(complete), self.result)
        found = pa.concat_arrays([result for _, result in worked])
        order = np.concatenate([at for at, _ in worked])
        if len(order) == len(complete) and (np.diff(order) == 1).all():
            return found
        places = np.full(len(complete), -1)
        places[order] = np.arange(len(order))
        return found.take(pa.array(places, mask=places < 0))

    def _report(self, failure: Failure, columns: Columns) -> None:
        has_preprocess = self.signature.input_form == "columns"
        problem = f"The model fails on a row, {failure.described(columns)}."
        if not (has_preprocess and self.rule.mode == "skip"):
            advice = ', or set missing="skip" to get null' if has_preprocess else ""
            raise SparkTFError(f"{problem} Correct or drop such rows{advice}.")
        _LOG.warning("%s Its prediction is null.", problem)

    def _output_values(self, columns: Columns) -> int:
        """For one row at most, taking a length that varies for that of the longest input."""
        shapes = [output.shape for output in self.signature.outputs]
        longest = _TYPICAL_LENGTH
        if any(None in shape for shape in shapes):
            lengths = [high for each in columns.values() for _, high in arrays.extents(each)]
            longest = max([longest, *lengths])
        return max(1, sum(math.prod(size or longest for size in shape) for shape in shapes))

    @property
    def _slice_rows(self) -> int:
        widest = max(self.signature.widest, self._widest_input)
        return max(1, min(max(_PREFERRED_VALUES // widest, _FEWEST_ROWS), _MOST_VALUES // widest))

    @property
    def _widest_input(self) -> int:
        return max(1, *(size_of(feed.shape) for feed in self.signature.features))

    def _groups(self, columns: Columns, rows: np.ndarray) -> list[np.ndarray]:
        """The rows for each call."""
        signature, most = self.signature, self._slice_rows
        if signature.entry:
            most = signature.entry.rows or most
        elif signature.trims_padding:
            most = _ROWS_TO_SORT
        elif signature.has_fixed_shapes:
            most = max(most, _CALL_VALUES // self._widest_input)
        ragged = [feed for feed in signature.features if feed.ragged]
        # Rows of similar lengths need little padding.
        alike = [arrays.by_length(columns[ragged[0].columns[0]], rows) if ragged else rows]
        # Where the output's length follows the input's, padding would show in it. Nor is it known
        # whether another's SavedModel masks.
        if signature.entry or any(None in output.shape for output in signature.outputs):
            if signature.input_form == "columns" or any(feed.ragged_rank > 1 for feed in ragged):
                most = 1
            elif ragged:
                alike = arrays.of_equal_lengths([columns[feed.columns[0]] for feed in ragged], rows)
        return [part for each in alike for part in np.array_split(each, ceil_div(len(each), most))]

    def _predict(self, serve: Score, batch: Columns, rows: np.ndarray) -> pa.StructArray:
        signature, columns = self.signature, arrays.take(batch, rows)
        values = serve(columns)
        found = predictions.to_arrays(self.task, signature.outputs, values, self.vectors)
        typed = [array.cast(field.type) for array, field in zip(found, self.result, strict=True)]
        left_out = self._rows_to_leave_out(predictions.nan_rows(values), columns)
        return pa.StructArray.from_arrays(typed, fields=list(self.result), mask=left_out)

    def _rows_to_leave_out(self, is_nan: np.ndarray, columns: Columns) -> pa.Array | None:
        if not is_nan.any():
            return None
        if self.rule.mode == "skip":
            return pa.array(is_nan)
        row = {name: array[int(is_nan.argmax())].as_py() for name, array in columns.items()}
        problem = (
            f"The model predicts NaN for the row {str(row)[:300]}. An empty text or sequence does "
            'that under masked pooling. Filter such rows out, or set missing="skip" to get null, '
            'or missing="keep" to get the NaN.'
        )
        if self.rule.mode == "error":
            raise SparkTFError(problem)
        warnings.warn("The model predicts NaN for some rows.", stacklevel=1)
        return None
