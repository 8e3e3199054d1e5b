"""The function that runs in the UDF: Arrow batches of features in, predictions out."""

import functools
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparktf import _backend
from sparktf._arithmetic import ceil_div
from sparktf.backends.base import Score, SentModel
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


def slice_rows(signature: Signature) -> int:
    """Returns how many rows should go through the model at a time."""
    widest = max(signature.widest, _widest_input(signature))
    return max(1, min(max(_PREFERRED_VALUES // widest, _FEWEST_ROWS), _MOST_VALUES // widest))


def load_in_task(sent: SentModel, signature: Signature) -> Score:
    """Loads a model that the driver has sent, to score the columns that `signature` names."""
    scorer = _backend.module("scoring.scorer", signature.backend)
    score: Score = scorer.load(sent, signature, slice_rows(signature))
    return score


def _widest_input(signature: Signature) -> int:
    return max(1, *(size_of(feed.shape) for feed in signature.features))


@dataclass(frozen=True)
class Predictor:
    load: Callable[[Signature], Score]  # is called once there are rows to score
    signature: Signature
    columns: tuple[str, ...]  # the user's name for each field of a batch
    rule: MissingRule
    task: str
    vectors: tuple[str, ...] = ()  # see `predictions.to_arrays`

    @functools.cached_property
    def result(self) -> pa.StructType:
        return predictions.result_type(self.task, self.signature.outputs, self.vectors)

    def for_types(self, given: Sequence[ColumnType]) -> "Predictor":
        """Checks the type of each of `columns`, and returns the predictor for those types."""
        types = dict(zip(self.columns, given, strict=True))
        for feed in self.signature.features:
            feed.check_types(types)
        return replace(self, rule=MissingRule.of(self.rule.mode, types))

    def __call__(self, batches: Iterator[pa.StructArray]) -> Iterator[pa.StructArray]:
        """Yields the results in parts, since Spark bounds only the size of what it sends."""
        serve = functools.cache(lambda: self.load(self.signature))
        for batch in batches:
            columns = dict(zip(self.columns, batch.flatten(), strict=True))
            complete, counts = self.rule.inspect(columns)
            self.rule.enforce(counts, f" of a batch of {len(batch):,}")
            complete = np.ones(len(batch), bool) if complete is None else complete
            most = max(1, _RESULT_VALUES // self._output_values(columns))
            for start in range(0, len(batch), most):
                part = {name: array.slice(start, most) for name, array in columns.items()}
                yield self._predict_in_order(serve, part, complete[start : start + most])

    def output_columns(self, predicted: pa.StructArray) -> list[pa.Array]:
        """Returns one array for each column that `transform` appends, with arrays for Vectors."""
        fields, first = predicted.flatten(), self.signature.outputs[0]
        if self.task != "classification" or not predictions.has_two_classes(first):
            return fields
        end = 2 * len(self.vectors)
        return [*map(predictions.paired, fields[0:end:2], fields[1:end:2]), *fields[end:]]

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
        """Estimates the most values that the outputs have for one row.

        A length that varies is taken to be that of the longest input.
        """
        shapes = [output.shape for output in self.signature.outputs]
        longest = _TYPICAL_LENGTH
        if any(None in shape for shape in shapes):
            lengths = [high for each in columns.values() for _, high in arrays.extents(each)]
            longest = max([longest, *lengths])
        return max(1, sum(math.prod(size or longest for size in shape) for shape in shapes))

    def _groups(self, columns: Columns, rows: np.ndarray) -> list[np.ndarray]:
        """Returns the rows for each call of the model."""
        signature, most = self.signature, slice_rows(self.signature)
        if signature.entry:
            most = signature.entry.rows or most
        elif signature.trims_padding:
            most = _ROWS_TO_SORT
        elif signature.has_fixed_shapes:
            most = max(most, _CALL_VALUES // _widest_input(signature))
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
