"""Writes a DataFrame's used columns to the store as Parquet, in one pass that also checks them."""

import logging
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame

from sparktf._spark import compat
from sparktf._spark.tasks import SparkAction
from sparktf.columns import spark_columns
from sparktf.columns.arrays import ColumnType
from sparktf.columns.missing import MissingRule
from sparktf.errors import SparkTFError
from sparktf.staging import packing, petastorm_tables
from sparktf.staging.scan import Decoder, Findings, Scan, by_name
from sparktf.staging.tables import Prepared
from sparktf.store.workspace import Workspace

_LOG = logging.getLogger("sparktf")


@dataclass(frozen=True)
class Selection:
    """Everything that decides what is staged. Fits with equal selections can share the result."""

    features: tuple[str, ...]
    targets: tuple[str, ...]  # labels and row weights
    validation_col: str | None = None
    missing: str = "error"
    reader: str = "arrow"

    @property
    def stored(self) -> list[str]:
        return list(dict.fromkeys(self.features + self.targets))

    @property
    def stored_names(self) -> dict[str, str]:
        return {name: f"c{index}" for index, name in enumerate(self.stored)}

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.stored, self.validation_col])))

    def rule(self, types: Mapping[str, ColumnType]) -> MissingRule:
        only_features = {name: types[name] for name in self.features if name not in self.targets}
        return MissingRule.of(self.missing, only_features)


def column_types(frame: DataFrame, selection: Selection) -> dict[str, ColumnType]:
    return {name: spark_columns.resolve(frame, name).type for name in selection.used}


def stage(frame: DataFrame, selection: Selection, workspace: Workspace) -> Prepared:
    names = selection.used
    resolved = [spark_columns.resolve(frame, name) for name in names]
    selected = frame.select([each.expression.alias(f"c{i}") for i, each in enumerate(resolved)])
    types = {name: each.type for name, each in zip(names, resolved, strict=True)}
    with compat.bounded_arrow_batches(frame.sparkSession):
        return stage_decoded(selected, partial(by_name, names), types, selection, workspace)


def stage_decoded(
    frame: DataFrame,
    decode: Decoder,
    types: Mapping[str, ColumnType],
    selection: Selection,
    workspace: Workspace,
) -> Prepared:
    """Stages the rows that `decode` makes of each partition of `frame`."""
    flag = selection.validation_col
    if flag is not None and types[flag] != ColumnType("bool"):
        raise SparkTFError(
            f'validation_col {flag!r} must be a boolean column. Convert it with .cast("boolean").'
        )
    scan = staging_scan(selection, types, workspace)
    found = run_scan(frame, decode, scan, workspace, "sparktf: staging rows")
    if found.skipped:
        _LOG.warning("Left out %s rows with gaps in %s.", f"{found.skipped:,}", list(found.missing))
    if not found.training:
        why = "The DataFrame is empty"
        if found.validation or found.skipped:
            why = f"Every row is marked in {flag!r}" if found.validation else "Every row has a gap"
        raise SparkTFError(f"{why}, so there is nothing to work on.")
    if flag is not None and not found.validation:
        raise SparkTFError(
            f"validation_col {flag!r} marks no row, so there is none to validate on."
        )
    return staged(selection, types, found)


def staging_scan(selection: Selection, types: Mapping[str, ColumnType], into: Workspace) -> Scan:
    destination = into.directory / f"data-{uuid.uuid4().hex}"
    destination.make_directory()
    encode = petastorm_tables.encode_cells if selection.reader == "petastorm" else packing.pack
    rule = selection.rule(types)
    return Scan(selection.stored_names, rule, selection.validation_col, destination, encode)


def staged(selection: Selection, types: Mapping[str, ColumnType], found: Findings) -> Prepared:
    """The rows that `staging_scan` has written."""
    kind = petastorm_tables.StagedTable if selection.reader == "petastorm" else packing.PackedTable
    training, validation = (
        kind(tuple(parts), selection.stored_names, found.arrow_types)
        for parts in (found.training, found.validation)
    )
    return Prepared(training, validation if found.validation else None, types, found.profiles)


def run_scan(
    frame: DataFrame, decode: Decoder, scan: Scan, workspace: Workspace, description: str
) -> Findings:
    found = Findings()
    for each in SparkAction(
        frame, partial(scan.run_in_task, decode, workspace), description
    ).result():
        found.absorb(each)
    scan.rule.enforce(found.missing)
    return found
