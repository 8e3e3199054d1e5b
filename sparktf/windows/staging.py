"""Stages each row of a long table once, in the order of its series and times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparktf._spark.tasks import SparkAction
from sparktf.columns import arrays, fingerprints
from sparktf.columns.arrays import Columns
from sparktf.columns.missing import MissingRule
from sparktf.columns.profile import Profile
from sparktf.columns.spark_columns import FrameColumns
from sparktf.errors import SparkTFError
from sparktf.staging import packing
from sparktf.staging.scan import Findings, Scan
from sparktf.staging.selection import Selection, plain_names
from sparktf.staging.stager import Decoder, Stager, Types
from sparktf.staging.tables import Prepared
from sparktf.windows.boundaries import HELD_OUT, LACKS_FEATURE, LACKS_TARGET, Boundaries
from sparktf.windows.starts import BLOCK_ROWS, Flags

_BATCH_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class StagedSeries(Prepared):
    """Checked series. `training` has all rows, even those that are held out or lack a value."""

    flags: Flags
    first_row: str  # its series and time
    beside: "StagedSeries | None" = None  # those of `validation_data`

    def validated_on(self, other: Prepared) -> Prepared:
        assert isinstance(other, StagedSeries)
        return replace(super().validated_on(other), beside=other)  # type: ignore[call-arg]


@dataclass
class _Found:
    """What one task has learned of its rows."""

    rows: Findings = field(default_factory=Findings)
    flags: list[Flags] = field(default_factory=list)
    first: Columns | None = None
    last: Columns | None = None


class SeriesStager(Stager):
    def stage_frame(self, frame: DataFrame, selection: Selection) -> Prepared:
        assert selection.series is not None
        FrameColumns(frame).check_uncollated(selection.series.by)
        return super().stage_frame(frame, selection)

    def stage_decoded(
        self, frame: DataFrame, decode: Decoder, types: Types, selection: Selection
    ) -> Prepared:
        """Sorts and stages the rows. A long series is divided among tasks like any other rows."""
        assert selection.series is not None
        names = plain_names(selection.used)
        in_order = frame.sort([names[name] for name in selection.series.columns])
        scan = self._series_scan(selection, types)
        task = partial(self._stage_partition, decode, scan)
        return scan.prepared(SparkAction(in_order, task, "sparktf: staging series").result())

    def stage_batches(
        self, batches: Iterable[Columns], types: Types, selection: Selection
    ) -> Prepared:
        """Stages rows that are sorted already."""
        scan = self._series_scan(selection, types)
        return scan.prepared([scan.run(batches)])

    def _stage_partition(
        self, decode: Decoder, scan: "_SeriesScan", batches: Iterator[pa.RecordBatch]
    ) -> _Found:
        self._begin_task()
        return scan.run(decode(batches))

    def _series_scan(self, selection: Selection, types: Types) -> "_SeriesScan":
        assert selection.series is not None
        boundaries = Boundaries.of(selection.series, types)
        # A row is read once for many windows, so unpacking it costs little.
        writing = replace(
            self._writing(selection, types), rule=None, validation_col=None, compresses=True
        )
        return _SeriesScan(selection, types, boundaries, selection.rule(types), writing)


@dataclass(frozen=True)
class _SeriesScan:
    selection: Selection
    types: Types
    boundaries: Boundaries
    rule: MissingRule
    writing: Scan

    def run(self, batches: Iterable[Columns]) -> _Found:
        found = _Found()
        written = self.writing.run(self._checked(each, found) for each in _in_blocks(batches))
        found.rows.absorb(written)
        return found

    def prepared(self, tasks: list[_Found]) -> StagedSeries:
        found, flags, last = Findings(), [], None
        for task in tasks:
            if task.first is not None:
                found.absorb(task.rows)
                (bits,) = self.boundaries.flags(task.first, last)
                flags += [task.flags[0].with_start(bits), *task.flags[1:]]
                last = task.last
        self.rule.enforce(found.missing)
        first = next((task.first for task in tasks if task.first is not None), None)
        if first is None:
            raise SparkTFError("The DataFrame is empty, so there is nothing to work on.")
        names, joined = self.selection.stored_names, Flags.joined(flags)
        table = packing.PackedTable(tuple(found.training), names, found.arrow_types)
        # The order follows from the rows' times, so it is a part of their values.
        fingerprint = found.order.total + found.order.digest + joined.checksum()
        described = self.types, found.profiles, fingerprint
        shown = self.boundaries.described(first, 0)
        return StagedSeries(table, None, *described, flags=joined, first_row=shown)

    def _checked(self, columns: Columns, found: _Found) -> Columns:
        """Flags the rows, and returns the columns to store.

        A row that lacks a value is stored too, since an example may need only its other values.
        """
        selection, count = self.selection, arrays.row_count(columns)
        flags = self.boundaries.flags(columns, found.last)
        found.first = found.first or self.boundaries.row(columns, 0)
        found.last = self.boundaries.row(columns, count - 1)
        stored = {}
        for name in dict.fromkeys(filter(None, [*selection.stored, selection.validation_col])):
            array = present = columns[name]
            complete, counts = self.rule.inspect({name: array})
            if complete is not None:
                found.rows.missing.update(counts)
                bits = LACKS_FEATURE * (name in selection.features)
                bits |= LACKS_TARGET * (name in (*selection.targets, selection.validation_col))
                flags |= ~complete * np.uint8(bits)
                present = array.filter(pa.array(complete))
                array = array.take(pa.array(np.arange(count), mask=~complete))
            if name in selection.stored:
                found.rows.add_profiles({name: Profile.of(present, name in selection.targets)})
                stored[name] = array
        if selection.validation_col is not None:
            is_held = columns[selection.validation_col].fill_null(False)
            flags |= np.asarray(is_held, bool) * np.uint8(HELD_OUT)
        found.flags.append(Flags.of(flags))
        order = fingerprints.Order.of(fingerprints.keys_of(stored))
        found.rows.order = found.rows.order.followed_by(order)
        return stored


def _in_blocks(batches: Iterable[Columns]) -> Iterator[Columns]:
    """Joins small batches, since a narrow row costs far less than the checks of a batch do."""
    held, rows, size = [], 0, 0
    for columns in batches:
        held.append(columns)
        rows += arrays.row_count(columns)
        size += sum(array.nbytes for array in columns.values())
        if rows >= BLOCK_ROWS or size >= _BATCH_BYTES:
            yield arrays.joined(held)
            held, rows, size = [], 0, 0
    if rows:
        yield arrays.joined(held)
