"""Uses Parquet files where they are, and stages them only when that cannot keep the promises."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparktf._spark import compat
from sparktf.columns import spark_columns
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.errors import SparkTFError
from sparktf.staging import petastorm_tables
from sparktf.staging.scan import Scan
from sparktf.staging.selection import Selection
from sparktf.staging.stager import Stager, column_types
from sparktf.staging.tables import Part, Prepared, Table
from sparktf.store.locating import locate, spark_spelling
from sparktf.store.location import Location, StoreError

_LOG = logging.getLogger("sparktf")
_MOST_SCAN_TASKS = 2000
# A reader holds a quarter of the cache at a time, and mixes well with 8 row groups in that.
_GROUPS_PER_CACHE = 32
_TOO_LARGE = "its row groups are too large to shuffle within the cache"


@dataclass(frozen=True)
class _Footer:
    part: Part
    fields: list[str]
    group_bytes: list[int]


class ParquetSource:
    def __init__(self, spark: SparkSession, path: str, selection: Selection) -> None:
        self._selection, path = selection, spark_spelling(path)
        try:
            self._frame: DataFrame = spark.read.parquet(path)
        except AnalysisException as error:
            raise SparkTFError(f"Spark cannot read Parquet at {path}: {error}") from None
        self._directory = locate(compat.qualified(spark, path), spark)
        self._has_unischema = petastorm_tables.has_unischema(self._directory)
        self._decodes = self._has_unischema and selection.reader == "petastorm"
        if self._decodes:
            self.types = petastorm_tables.unischema_types(self._directory, selection.used)
        else:
            self.types = column_types(self._frame, selection)
            encoded = [name for name, kind in self.types.items() if kind == ColumnType("string")]
            if self._has_unischema and encoded:
                _LOG.warning(
                    'Petastorm wrote %s. If %s hold arrays or images, set reader="petastorm".',
                    self._directory,
                    encoded,
                )

    def prepare(self, stager: Stager, cache_bytes: int) -> Prepared:
        selection = self._selection
        table = self._table(cache_bytes)
        if isinstance(table, str):
            return self._staged(table, stager)
        if not table.rows:
            raise SparkTFError(f"There are no rows in {self._directory}.")
        count = len(table.parts)
        numbers = self._frame.sparkSession.range(0, count, 1, min(count, _MOST_SCAN_TASKS))
        decode = partial(_read_parts, table)
        if selection.validation_col is None:
            scan = Scan(table.stored_names, selection.rule(self.types))
            found = stager.scan(numbers, decode, scan, "sparktf: checking Parquet")
            if not found.skipped:
                largest = max(rows for part in table.parts for rows in part.group_rows)
                # The footers' sizes are those after encoding, which may be far smaller.
                size = sum(profile.size for profile in found.profiles.values())
                if self._decodes or _shuffles_well(size, size * largest / table.rows, cache_bytes):
                    return Prepared(table, None, self.types, found.profiles, largest)
                return self._staged(_TOO_LARGE, stager)
        _LOG.info("Staging a copy of %s, because rows have to be set apart.", self._directory)
        return stager.stage_decoded(numbers, decode, self.types, selection)

    def _staged(self, reason: str, stager: Stager) -> Prepared:
        _LOG.info("Staging a copy of %s, because %s.", self._directory, reason)
        return stager.stage_frame(self._frame, self._selection)

    def _table(self, cache_bytes: int) -> Table | str:
        """The files as a table, or the reason why Spark has to read them."""
        files = [Location.parse(unquote(uri)) for uri in self._frame.inputFiles()]
        try:
            with ThreadPoolExecutor(16) as pool:
                footers = list(pool.map(_footer, sorted(files, key=lambda file: file.path)))
        except StoreError as error:
            if self._decodes:
                raise
            return f"only Spark can reach it ({error})"
        parts = tuple(footer.part for footer in footers)
        if self._decodes:
            names = {name: name for name in self._selection.used}
            return petastorm_tables.UnischemaTable(parts, names, self._directory)
        if self._selection.reader == "petastorm":
            return "it has no Unischema"
        fields = {
            name: spark_columns.resolve(self._frame, name).field for name in self._selection.used
        }
        stored: Mapping[str, str] = {name: field or "" for name, field in fields.items()}
        if any(field not in footer.fields for footer in footers for field in stored.values()):
            return "a used column is a partition, a nested field or absent from some files"
        sizes = [size for footer in footers for size in footer.group_bytes]
        if not _shuffles_well(sum(sizes), max(sizes, default=0), cache_bytes):
            return _TOO_LARGE
        return Table(parts, stored)


def _shuffles_well(all_bytes: float, largest_group_bytes: float, cache_bytes: int) -> bool:
    return all_bytes <= cache_bytes / 2 or largest_group_bytes <= cache_bytes / _GROUPS_PER_CACHE


def _footer(file: Location) -> _Footer:
    with file.reading() as source:
        parquet = pq.ParquetFile(source)
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        part = Part(file, tuple(group.num_rows for group in groups))
        return _Footer(part, parquet.schema_arrow.names, [each.total_byte_size for each in groups])


def _read_parts(table: Table, numbers: Iterator[pa.RecordBatch]) -> Iterator[Columns]:
    for batch in numbers:
        for part in batch.column(0).to_pylist():
            yield from table.read_part(part)
