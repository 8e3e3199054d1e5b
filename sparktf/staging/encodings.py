"""Chooses how Parquet stores staged columns."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

# Staged files live for one fit, and compressing them usually costs more than it saves.
QUICK = {"compression": "none", "use_dictionary": False}
_ROWS_FOR_EACH_VALUE = 4  # with fewer, a dictionary takes more room than it saves


def compact(sample: pa.Table) -> dict[str, Any]:
    """Gives the options for a ParquetWriter with which rows like these take little room."""
    repeating, encodings = [], {}
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        if pa.types.is_nested(column.type):
            continue
        if pc.count_distinct(column).as_py() * _ROWS_FOR_EACH_VALUE <= len(column):
            repeating.append(name)
        elif pa.types.is_floating(column.type):
            encodings[name] = "BYTE_STREAM_SPLIT"
        elif pa.types.is_integer(column.type):
            encodings[name] = "DELTA_BINARY_PACKED"
    return {"compression": "zstd", "use_dictionary": repeating, "column_encoding": encodings}
