"""Writes rows to the store as Parquet, in one pass that also checks them."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from sparktf._spark import udfs
from sparktf._spark.tasks import SparkAction
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.columns.spark_columns import FrameColumns, InSql
from sparktf.errors import SparkTFError
from sparktf.staging import packing, petastorm_tables
from sparktf.staging.scan import Findings, Scan
from sparktf.staging.selection import Selection, plain_names
from sparktf.staging.tables import Prepared, Table
from sparktf.store.location import Location
from sparktf.store.workspace import Workspace

_LOG = logging.getLogger("sparktf")

Decoder = Callable[[Iterator[pa.RecordBatch]], Iterable[Columns]]
Types = Mapping[str, ColumnType]


def column_types(frame: DataFrame, selection: Selection) -> dict[str, ColumnType]:
    columns = FrameColumns(frame)
    return {name: columns.resolve(name).type for name in selection.used}


@dataclass(frozen=True)
class Stager:
    workspace: Workspace
    on_executor: Callable[[], None] | None = None  # each task calls it before its work

    def stage_frame(self, frame: DataFrame, selection: Selection) -> Prepared:
        columns = FrameColumns(frame)
        resolved = {name: columns.resolve(name) for name in selection.used}
        sql = InSql.of(frame, resolved.values())
        pairs = zip(sql.names, plain_names(selection.used).values(), strict=True)
        selected = sql.frame.selectExpr([f"{name} AS {alias}" for name, alias in pairs])
        types = {name: each.type for name, each in resolved.items()}
        with udfs.bounded_arrow_batches(frame.sparkSession):
            return self.stage_decoded(selected, partial(_by_name, selection.used), types, selection)

    def stage_decoded(
        self, frame: DataFrame, decode: Decoder, types: Types, selection: Selection
    ) -> Prepared:
        """Stages the rows that `decode` makes of each partition of `frame`."""
        found = self.scan(frame, decode, self._writing(selection, types), "sparktf: staging rows")
        return _prepared(selection, types, found)

    def stage_batches(
        self, batches: Iterable[Columns], types: Types, selection: Selection
    ) -> Prepared:
        """Stages rows that this process holds or makes."""
        scan = self._writing(selection, types)
        found = scan.run(batches)
        scan.enforce_rule(found)
        return _prepared(selection, types, found)

    def stage_unchecked(
        self, frame: DataFrame, names: list[str], description: str
    ) -> tuple[Table, pa.Schema]:
        """Stages every column as it is, whatever its type and its nulls.

        `names` replace the frame's own column names.
        """
        scan = Scan(plain_names(names), rule=None, destination=self._new_directory())
        with udfs.bounded_arrow_batches(frame.sparkSession):
            found = self.scan(frame, partial(_by_name, names), scan, description)
        return Table(tuple(found.training), scan.stored_names), pa.schema(found.arrow_types)

    def scan(self, frame: DataFrame, decode: Decoder, scan: Scan, description: str) -> Findings:
        found = Findings()
        task = partial(self._scan_partition, decode, scan)
        for each in SparkAction(frame, task, description).result():
            found.absorb(each)
        scan.enforce_rule(found)
        return found

    def _scan_partition(
        self, decode: Decoder, scan: Scan, batches: Iterator[pa.RecordBatch]
    ) -> Findings:
        self._begin_task()
        return scan.run(decode(batches))

    def _begin_task(self) -> None:
        if self.on_executor:
            self.on_executor()
        self.workspace.check_visible()

    def _writing(self, selection: Selection, types: Types) -> Scan:
        flag = selection.validation_col
        if flag is not None and types[flag] != ColumnType("bool"):
            raise SparkTFError(
                f"validation_col {flag!r} must be a boolean column. Convert it with "
                '.cast("boolean").'
            )
        encode = petastorm_tables.encode_cells if selection.reader == "petastorm" else packing.pack
        rule = selection.rule(types)
        return Scan(
            selection.stored_names, rule, flag, self._new_directory(), encode, selection.targets
        )

    def _new_directory(self) -> Location:
        directory = self.workspace.directory / f"data-{uuid.uuid4().hex}"
        directory.make_directory()
        return directory


def _by_name(names: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[Columns]:
    return (dict(zip(names, batch.columns, strict=True)) for batch in batches)


def _prepared(selection: Selection, types: Types, found: Findings) -> Prepared:
    flag = selection.validation_col
    if found.skipped:
        _LOG.warning(
            "Left out %s rows with missing values in %s.", f"{found.skipped:,}", list(found.missing)
        )
    if not found.training:
        if found.validation:
            why = f"Every row is marked in {flag!r}"
        elif found.skipped:
            why = "Every row has a missing value"
        else:
            why = "The DataFrame is empty"
        raise SparkTFError(f"{why}, so there is nothing to work on.")
    if flag is not None and not found.validation:
        raise SparkTFError(
            f"validation_col {flag!r} marks no row, so there is none to validate on."
        )
    kind = petastorm_tables.StagedTable if selection.reader == "petastorm" else packing.PackedTable
    table = partial(kind, stored_names=selection.stored_names, arrow_types=found.arrow_types)
    validation = table(tuple(found.validation)) if found.validation else None
    return Prepared(
        table(tuple(found.training)),
        validation,
        types,
        found.profiles,
        found.fingerprint,
        order=found.order.digest,
        key_files=tuple(found.key_files),
    )
