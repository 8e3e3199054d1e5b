"""`transform` with `window`: each row gets the prediction for the window that ends with it."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparktf._spark import udfs
from sparktf._spark.tasks import checked
from sparktf.columns import arrays
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import size_of
from sparktf.columns.missing import MissingRule
from sparktf.columns.spark_columns import FrameColumns, InSql, struct_of
from sparktf.errors import SparkTFError
from sparktf.inference.predictor import Predictor
from sparktf.windows.boundaries import LACKS_FEATURE, Boundaries
from sparktf.windows.cutting import Cutter, View, stacked_columns
from sparktf.windows.spec import WindowSpec
from sparktf.windows.starts import ending_windows

_VALUES_AT_ONCE = 1 << 22
# A task takes so many rows of a long series, or so many windows' lengths if that is more.
_PIECE_ROWS = 1 << 17
_PIECE_WINDOWS = 64


def scored(
    columns: FrameColumns, predictor: Predictor, result: T.StructType, spec: WindowSpec
) -> tuple[DataFrame, Column, list[str]]:
    """Gives a frame, its column of predictions, and the names of the helper columns in it.

    Spark sorts the rows, and the function remembers the last few. It is marked as random, since
    Spark must not filter or reorder rows before it. Other columns never leave the JVM.
    """
    frame, series = columns.frame, spec.series
    if frame.isStreaming:
        raise SparkTFError(
            "`window` needs each row's history, which a stream does not keep. In foreachBatch, "
            "transform the new rows together with the earlier rows of their series."
        )
    names = list(dict.fromkeys([*predictor.columns, *series.columns]))
    resolved = {name: columns.resolve(name) for name in names}
    columns.check_uncollated(series.by)
    types = {name: each.type for name, each in resolved.items()}
    boundaries = Boundaries.of(series, types)
    predictor = predictor.for_types([types[name] for name in predictor.columns])
    feeds = predictor.signature.features
    view = View(predictor.columns, 0, spec.length, stacked_columns(x.columns for x in feeds))
    for feed in feeds:
        spec.check_input(feed)
        if not any(types[name].depth for name in feed.columns):
            feed.fitted_shape([view.extents(name, ()) for name in feed.columns])

    sql, prefix = InSql.of(frame, resolved.values()), f"sparktf_{uuid.uuid4().hex}_"
    texts = dict(zip(names, sql.names, strict=True))
    piece, own_piece, predicted = (f"{prefix}{each}" for each in ("piece", "own", "predicted"))
    own, all_pieces = _pieces(texts[series.order], boundaries, spec.length)
    rows = sql.frame.select("*", F.expr(own).alias(own_piece), F.expr(all_pieces).alias(piece))
    keys = [*(F.expr(texts[name]) for name in series.by), F.col(piece)]
    rows = rows.repartition(*keys).sortWithinPartitions(*keys, F.expr(texts[series.order]))
    function = checked(Forecaster(predictor, boundaries, view, tuple(names)), libraries=False)
    sent = struct_of([*(each.spark_type for each in resolved.values()), T.LongType()])
    column = udfs.apply_arrow_function(
        frame.sparkSession, function, [*sql.names, piece], sent, result, is_random=True
    )
    rows = rows.select("*", column.alias(predicted)).where(f"{piece} <=> {own_piece}")
    return rows, F.col(predicted), [*sql.helpers, piece, own_piece, predicted]


def _pieces(time: str, boundaries: Boundaries, length: int) -> tuple[str, str]:
    """Gives SQL for the piece of its series that a row is in, and for all pieces that need it.

    Only `every` tells from a row's time alone which later rows need it.
    """
    if boundaries.spacing is None:
        return "0L", "0L"
    reach = boundaries.spacing.most * (length + 1)
    width = boundaries.spacing.most * max(_PIECE_ROWS, _PIECE_WINDOWS * (length + 1))
    if boundaries.types[boundaries.series.order].is_float:
        own, later = (f"floor((double({time}) + {x:e}) / {width:e})" for x in (0, reach))
    elif width < 2**62:
        own = f"bigint({time}) div {width}L"
        later = f"coalesce(try_add(bigint({time}), {reach}L), bigint({time})) div {width}L"
    else:
        return "0L", "0L"
    return own, f"explode(if({own} < {later}, array({own}, {later}), array({own})))"


@dataclass(frozen=True)
class Forecaster:
    """The UDF's function, which predicts for the window that ends with each row.

    Its batches have the fields in `names`, and then the piece.
    """

    predictor: Predictor
    boundaries: Boundaries
    view: View
    names: tuple[str, ...]

    def __call__(self, batches: Iterator[pa.StructArray]) -> Iterator[pa.StructArray]:
        history: list[Columns] = []
        flags, last_row, last_piece = np.empty(0, np.uint8), None, None
        for batch in filter(len, batches):
            *fields, pieces = batch.flatten()
            columns = dict(zip(self.names, fields, strict=True))
            numbers = pieces.fill_null(0).to_numpy()
            new = self._flags(columns, numbers, last_row if last_piece == numbers[0] else None)
            last_row, last_piece = self.boundaries.row(columns, len(batch) - 1), numbers[-1]
            rows = arrays.joined([*history, {name: columns[name] for name in self.view.columns}])
            flags = np.concatenate([flags, new])
            ends = ending_windows(flags, self.view.steps)
            yield from self._predicted(rows, ends, range(len(flags) - len(new), len(flags)))
            kept = max(len(flags) - self.view.steps + 1, 0)
            history, flags = [{name: each[kept:] for name, each in rows.items()}], flags[kept:]

    def _flags(self, columns: Columns, pieces: np.ndarray, previous: Columns | None) -> np.ndarray:
        restarts = np.diff(pieces, prepend=pieces[0]) != 0
        flags = self.boundaries.flags(columns, previous, restarts)
        rule = self.predictor.rule
        complete, counts = rule.inspect({name: columns[name] for name in self.view.columns})
        if complete is not None:
            example = self.boundaries.described(columns, complete.argmin())
            rule.enforce(counts, f" of a batch of {len(flags):,}, as at {example}")
            flags |= ~complete * np.uint8(LACKS_FEATURE)
        return flags

    def _predicted(
        self, rows: Columns, ends: np.ndarray, wanted: range
    ) -> Iterator[pa.StructArray]:
        """Predicts for the `wanted` rows. Those not in `ends` lack history, and get null.

        Both windows and results can be far larger than the rows, so a few are made at a time.
        """
        feeds = self.predictor.signature.features
        values = sum(size_of((self.view.steps, *feed.shape[1:])) for feed in feeds)
        most, done = max(1, _VALUES_AT_ONCE // values), wanted.start
        for start in range(0, len(ends), most):
            remaining = ends[start : start + most]
            for found in self._of_windows(rows, remaining - self.view.steps + 1):
                own, remaining = np.split(remaining, [len(found)])
                places = np.full(own[-1] + 1 - done, -1)
                places[own - done] = np.arange(len(own))
                is_whole = len(own) == len(places)
                yield found if is_whole else found.take(pa.array(places, mask=places < 0))
                done += len(places)
        if done < wanted.stop:
            yield pa.nulls(wanted.stop - done, self.predictor.result)

    def _of_windows(self, rows: Columns, starts: np.ndarray) -> Iterator[pa.StructArray]:
        """Predicts for the windows with these starts. A finished tensor goes as one column."""
        predictor, feeds = self.predictor, []
        covered, firsts = self.view.covered(starts)
        cutter = Cutter(self.view, predictor.signature.features, arrays.take(rows, covered))
        columns: Columns = {}
        for feed in predictor.signature.features:
            if cutter.is_quick(feed):
                (tensor,) = cutter.tensor(feed, firsts)
                name = f"{feed.name} ({', '.join(feed.columns)})"
                flat = tensor if None in feed.shape else tensor.reshape(len(firsts), -1)
                columns[name] = arrays.nest(flat)
                feeds.append(replace(feed, columns=(name,), types=()))
            else:
                columns |= cutter.columns(feed, firsts)
                feeds.append(feed)
        predictor = replace(
            predictor,
            signature=replace(predictor.signature, features=tuple(feeds)),
            columns=tuple(columns),
            rule=MissingRule(predictor.rule.mode, frozenset(columns)),  # the rows were checked
        )
        return predictor(iter([pa.StructArray.from_arrays(list(columns.values()), list(columns))]))
