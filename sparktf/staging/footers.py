"""What the footers of existing Parquet files say, and the one schema that covers them all.

Spark's own inference looks at one file, and refuses it for a column that nobody uses.
"""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import types as T

from sparktf.errors import SparkTFError
from sparktf.staging import stored_types
from sparktf.staging.tables import Part, naming_damage
from sparktf.store.location import Location

_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


@dataclass(frozen=True)
class Footer:
    part: Part
    schema: pa.Schema
    group_bytes: list[int]


def read_footers(files: Sequence[Location]) -> list[Footer]:
    """Reads the footer of each file. Files of no bytes are left out, as Spark leaves them."""
    shared = lru_cache(lambda serialized: pa.ipc.read_schema(pa.py_buffer(serialized)))

    def read(file: Location) -> Footer | None:
        with file.briefly().reading(buffered=False) as source, naming_damage(file):
            if not source.seek(0, os.SEEK_END):
                return None
            parquet = pq.ParquetFile(source)
        groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
        part = Part(file, tuple(group.num_rows for group in groups))
        schema = shared(parquet.schema_arrow.serialize().to_pybytes())
        return Footer(part, schema, [group.total_byte_size for group in groups])

    with ThreadPoolExecutor(16) as pool:
        return list(filter(None, pool.map(read, files)))


@dataclass
class StoredColumn:
    name: str
    spark_udt: T.DataType | None = None
    # Each type that it has in some file, with the first such file.
    files: dict[pa.DataType, Location] = field(default_factory=dict)

    @property
    def type(self) -> pa.DataType | None:
        """The type that holds this column's values from all files. None if there is none."""
        return stored_types.common(self.files)

    @property
    def spark_field(self) -> T.StructField:
        kind = self.spark_udt or stored_types.to_spark(self.type or next(iter(self.files)))
        return T.StructField(self.name, kind)

    def check_usable(self) -> None:
        if self.type is None:
            found = ", ".join(f"{kind} in {file}" for kind, file in list(self.files.items())[:5])
            raise SparkTFError(
                f"Column {self.name!r} has types that do not go together: {found}. Write these "
                "files again with one type."
            )
        if stored_types.is_time_of_day(self.type):
            raise SparkTFError(
                f"Column {self.name!r} has type {self.type}, which cannot become a tensor. Write "
                "it as a number, such as seconds."
            )


def stored_columns(footers: Iterable[Footer], key: Callable[[str], str]) -> dict[str, StoredColumn]:
    """Collects the columns of all files, by the `key` of their names."""
    columns: dict[str, StoredColumn] = {}
    seen = set()
    for footer in footers:
        if id(footer.schema) in seen:
            continue
        seen.add(id(footer.schema))
        udts = _spark_udts(footer.schema)
        for each in footer.schema:
            column = columns.setdefault(key(each.name), StoredColumn(each.name))
            column.files.setdefault(each.type, footer.part.file)
            column.spark_udt = column.spark_udt or udts.get(each.name)
    return columns


def _spark_udts(schema: pa.Schema) -> dict[str, T.DataType]:
    """Returns the user-defined types that Spark has noted in a file's schema, by column.

    Vectors are such a type. To Parquet they are plain structs.
    """
    found = {}
    for each in json.loads((schema.metadata or {}).get(_SPARK_SCHEMA, "{}")).get("fields", []):
        if '"udt"' in json.dumps(each["type"]):
            with suppress(ImportError, KeyError):  # its class is not one of this Python's
                found[each["name"]] = T.StructField.fromJson(each).dataType
    return found
