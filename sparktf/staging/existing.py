"""Uses Parquet files where they are, and stages them only when that cannot keep the promises."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparktf._spark import compat, hadoop
from sparktf._spark.tasks import numbered
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.columns.spark_columns import FrameColumns
from sparktf.errors import SparkTFError
from sparktf.staging import petastorm_tables, stored_types, table_formats
from sparktf.staging.footers import Footer, StoredColumn, read_footers, stored_columns
from sparktf.staging.scan import Scan
from sparktf.staging.selection import Selection
from sparktf.staging.stager import Decoder, Stager, column_types
from sparktf.staging.tables import Part, Prepared, Table
from sparktf.store.failures import StoreError
from sparktf.store.locating import locate, spark_spelling
from sparktf.store.location import Location

_LOG = logging.getLogger("sparktf")
# A reader holds a quarter of the cache at a time, and mixes well with 8 row groups in that.
_GROUPS_PER_CACHE = 32
_TOO_LARGE = "its row groups are too large to shuffle within the cache"
_SETS_APART = "rows have to be set apart"


@dataclass(frozen=True)
class ExistingTable(Table):
    """A table of the user's own files.

    Each column gets one plain type, whatever its writers chose.
    """

    arrow_types: Mapping[str, pa.DataType]

    def read(self, part: int, groups: Sequence[int]) -> Iterator[Columns]:
        for columns in super().read(part, groups):
            yield {
                name: stored_types.converted(array, self.arrow_types[name])
                for name, array in columns.items()
            }


class ParquetSource:
    def __init__(self, spark: SparkSession, paths: Sequence[str], selection: Selection) -> None:
        self._spark, self._selection = spark, selection
        self._paths = list(dict.fromkeys(map(spark_spelling, paths)))
        self._name = self._paths[0]
        if len(self._paths) > 1:
            self._name += " and the other paths"
        self._given = [locate(hadoop.qualified(spark, path), spark) for path in self._paths]
        files, partitions = self._list()
        self._footers: list[Footer] = []
        self._stored: dict[str, StoredColumn] = {}  # the used top-level columns of the files
        self._schema: T.StructType | None = None
        self._why_spark_reads: str | None = None
        self._has_unischema = self._decodes = False
        try:
            self._read_footers(files)
        except StoreError as error:
            if selection.reader == "petastorm":
                raise
            self._why_spark_reads = f"only Spark can reach it ({error})"
            self.types = column_types(self._frame(), selection)
        else:
            self.types = self._find_types(partitions)

    def prepare(self, stager: Stager, cache_bytes: int) -> Prepared:
        if self._why_spark_reads:
            return self._staged_by_spark(self._why_spark_reads, stager)
        table = self._table(stager.workspace.directory.patience)
        sizes = [size for footer in self._footers for size in footer.group_bytes]
        if not (self._decodes or _shuffles_well(sum(sizes), max(sizes), cache_bytes)):
            return self._staged_for_size(table, stager)
        if self._selection.validation_col is not None:
            return self._staged(_SETS_APART, table, stager)
        rule = self._selection.rule(self.types)
        scan = Scan(table.stored_names, rule, targets=self._selection.targets)
        found = stager.scan(*self._tasks(table), scan, "sparktf: checking Parquet")
        if found.skipped:
            return self._staged(_SETS_APART, table, stager)
        largest = max(rows for part in table.parts for rows in part.group_rows)
        # The footers' sizes are those after encoding, which may be far smaller.
        size = sum(profile.size for profile in found.profiles.values())
        if not (self._decodes or _shuffles_well(size, size * largest / table.rows, cache_bytes)):
            return self._staged_for_size(table, stager)
        described = self.types, found.profiles, found.fingerprint
        return Prepared(table, None, *described, block_rows=largest, order=found.order.digest)

    def _list(self) -> tuple[list[Location], DataFrame]:
        """Returns the files to read, and a frame that has their partitions' columns.

        The files are in the order of the given paths, and then of their names.
        """
        try:
            files, partitions = table_formats.spark_files(self._spark, self._paths)
        except compat.SPARK_ERRORS as error:
            if "PATH_NOT_FOUND" not in str(error):
                table_formats.check_files_count(self._spark, self._given, [])
            raise self._unreadable(error) from None
        table_formats.check_files_count(self._spark, self._given, files)
        places = {location: index for index, location in enumerate(self._given)}

        def place(file: Location) -> int:
            while file not in places and file.parent != file:
                file = file.parent
            return places.get(file, len(places))

        return sorted(files, key=lambda file: (place(file), file.path)), partitions

    def _read_footers(self, files: list[Location]) -> None:
        self._footers = read_footers(files)
        if not any(sum(footer.part.group_rows) for footer in self._footers):
            raise SparkTFError(f"There are no rows in {self._name}.")
        self._has_unischema = any(map(petastorm_tables.has_unischema, self._given))
        self._decodes = self._has_unischema and self._selection.reader == "petastorm"

    def _find_types(self, partitions: DataFrame) -> dict[str, ColumnType]:
        used = self._selection.used
        if self._decodes:
            if len(self._given) > 1:
                raise SparkTFError('reader="petastorm" decodes one folder. Give only one path.')
            return petastorm_tables.unischema_types(self._given[0], used)
        in_paths = FrameColumns(partitions)
        stored = stored_columns(self._footers, in_paths.key)
        stored = {key: column for key, column in stored.items() if not in_paths.has(key)}
        for name in used:
            column = stored.get(in_paths.key(name))
            if column is not None:
                column.check_usable()
                self._stored[name] = column
        self._schema = T.StructType([column.spark_field for column in stored.values()])
        whole = T.StructType([*self._schema, *partitions.schema])
        columns = FrameColumns(self._spark.createDataFrame([], whole))
        resolved = {name: columns.resolve(name) for name in used}
        types = {name: each.type for name, each in resolved.items()}
        schemas = {id(footer.schema): footer.schema for footer in self._footers}.values()
        everywhere = set.intersection(*(set(schema.names) for schema in schemas))
        if self._selection.series:
            self._why_spark_reads = "`window` needs its rows sorted"
        elif self._selection.reader == "petastorm":
            self._why_spark_reads = "it has no Unischema"
        elif not all(name in self._stored and resolved[name].field in everywhere for name in used):
            self._why_spark_reads = (
                "a used column is a partition, a nested field or absent from some files"
            )
        if self._has_unischema:
            self._check_cells(
                [name for name, kind in types.items() if kind == ColumnType("string")]
            )
        return types

    def _check_cells(self, names: list[str]) -> None:
        """Raises if any of these columns holds arrays that Petastorm has encoded.

        Images pass: their cells are ordinary PNG or JPEG files, which `preprocess` can decode.
        """
        stored = {self._stored[name].name: name for name in names if name in self._stored}
        part = next(each.part for each in self._footers if sum(each.part.group_rows))
        if encoded := petastorm_tables.encoded_arrays(part.file, list(stored)):
            raise SparkTFError(
                f"Petastorm wrote {self._name}, and has encoded the arrays in "
                f'{[stored[each] for each in encoded]}. Set reader="petastorm" to decode them.'
            )

    def _table(self, patience: float) -> Table:
        parts = tuple(
            Part(footer.part.file.with_patience(patience), footer.part.group_rows)
            for footer in self._footers
        )
        if self._decodes:
            names = {name: name for name in self._selection.used}
            return petastorm_tables.UnischemaTable(parts, names, self._given[0])
        names = {name: column.name for name, column in self._stored.items()}
        return ExistingTable(parts, names, {name: each.type for name, each in self._stored.items()})

    def _tasks(self, table: Table) -> tuple[DataFrame, Decoder]:
        return numbered(self._spark, len(table.parts)), partial(_read_parts, table)

    def _staged_for_size(self, table: Table, stager: Stager) -> Prepared:
        """Stages a copy of a table whose row groups are too large to shuffle.

        Spark reads the files if it can, since it divides a large file among tasks.
        """
        if all(stored_types.spark_reads(column.files) for column in self._stored.values()):
            return self._staged_by_spark(_TOO_LARGE, stager)
        return self._staged(_TOO_LARGE, table, stager)

    def _staged(self, reason: str, table: Table, stager: Stager) -> Prepared:
        _LOG.info("Staging a copy of %s, because %s.", self._name, reason)
        return stager.stage_decoded(*self._tasks(table), self.types, self._selection)

    def _staged_by_spark(self, reason: str, stager: Stager) -> Prepared:
        _LOG.info("Staging a copy of %s, because %s.", self._name, reason)
        try:
            return stager.stage_frame(self._frame(), self._selection)
        except compat.SPARK_ERRORS as error:
            if not re.search("parquet|FAILED_READ_FILE", str(error), re.I):
                raise
            raise self._unreadable(error) from None

    def _frame(self) -> DataFrame:
        reader = self._spark.read if self._schema is None else self._spark.read.schema(self._schema)
        try:
            return reader.parquet(*self._paths)
        except compat.SPARK_ERRORS as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> SparkTFError:
        lines = [line.strip(": \t") for line in str(error).splitlines()]
        said = [line for line in lines if line and not line.startswith(("at ", "An error", "..."))]
        return SparkTFError(f"Spark cannot read Parquet at {self._name}: {' '.join(said[:3])}")


def _shuffles_well(all_bytes: float, largest_group_bytes: float, cache_bytes: int) -> bool:
    return all_bytes <= cache_bytes / 2 or largest_group_bytes <= cache_bytes / _GROUPS_PER_CACHE


def _read_parts(table: Table, numbers: Iterator[pa.RecordBatch]) -> Iterator[Columns]:
    for batch in numbers:
        for part in batch.column(0).to_pylist():
            yield from table.read_part(part)
