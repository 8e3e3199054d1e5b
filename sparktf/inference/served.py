"""Takes a pandas DataFrame through the Predictor that `transform` uses, for MLflow.

It runs where Spark may be absent. `mlflow/description.py` writes the file that it reads.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparktf import _backend
from sparktf.columns import arrays
from sparktf.columns.arrays import ColumnType
from sparktf.columns.missing import MissingRule
from sparktf.errors import SparkTFError, check_format_version
from sparktf.inference.predictor import Predictor, slice_rows
from sparktf.inference.time_zones import with_zone
from sparktf.model.signature import Signature
from sparktf.windows.cutting import stacked_columns

DESCRIPTION = "columns.json"
FORMAT_VERSION = 1
_TIME_UNITS = {"date": "datetime64[D]", "timestamp": "datetime64[us]"}


class Served:
    def __init__(self, directory: Path) -> None:
        about = json.loads((directory / DESCRIPTION).read_text())
        check_format_version("This logged model", about["version"], FORMAT_VERSION)
        signature = Signature.from_json(about["signature"])
        self._types = {name: ColumnType(**kind) for name, kind in about["types"].items()}
        self._names, self._window_length = about["names"], about["window_length"]
        scorer = _backend.module("scoring.served", signature.backend).Scorer(
            directory, signature, about["settings"], slice_rows(signature)
        )
        self._predictor = Predictor(
            lambda bound: lambda columns: scorer.score(bound, columns),
            signature,
            tuple(self._types),
            MissingRule.of(about["missing"], self._types),
            about["task"],
            tuple(about["vectors"]),
        )

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        if absent := [each for each in self._types if each not in rows]:
            raise ValueError(f"The model takes {absent}, which the rows lack. A value may be null.")
        predictor, names = self._predictor, list(self._types)
        batch = pa.StructArray.from_arrays([self._column(rows[each]) for each in names], names)
        try:
            parts = [pa.nulls(0, predictor.result), *predictor(iter([batch]))]
        except SparkTFError as error:  # the caller cannot name that class of a bundled sparktf
            raise ValueError(str(error)) from error
        found, columns = predictor.output_columns(pa.concat_arrays(parts)), {}
        for name, array in zip(self._names, found, strict=True):
            dtype = object if array.null_count else None  # or pandas would make NaN of None
            if name:
                columns[name] = pd.Series(_decoded(array.to_pylist()), dtype=dtype)
        return pd.DataFrame(columns).set_axis(rows.index)

    def _column(self, cells: pd.Series) -> pa.Array:
        name, length = str(cells.name), self._window_length
        kind = self._types[name]
        column = pa.array([_plain(cell, kind) for cell in cells], _arrow_type(kind))
        if not length:
            return column
        if column.null_count < len(column) and arrays.extents(column)[0] != (length, length):
            raise ValueError(f"Each cell of {name!r} must be a window of {length} values.")
        stacked = stacked_columns(feed.columns for feed in self._predictor.signature.features)
        if name in stacked and kind.depth == 1:  # they stand side by side at each step
            steps = [cell and [[value] for value in cell] for cell in column.to_pylist()]
            return pa.array(steps, pa.list_(column.type))
        return column


def _arrow_type(kind: ColumnType) -> pa.DataType:
    """Returns the widest Arrow type for a column of this kind, as MLflow has it.

    The Predictor narrows it without loss.
    """
    if kind.dtype == "string":
        found = pa.binary() if kind.origin == "binary" else pa.string()
    elif kind.dtype == "bool":
        found = pa.bool_()
    else:
        found = pa.int64() if kind.is_integer else pa.float64()
    for _ in range(kind.depth):
        found = pa.list_(found)
    return found


def _plain(cell: Any, kind: ColumnType) -> Any:
    """Returns a cell as Arrow takes it. Dates are days since 1970, and timestamps microseconds."""
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(each, kind) for each in cell]
    if pd.isna(cell):
        return None
    if kind.is_time and not isinstance(cell, int | float | np.number):
        moment = pd.Timestamp(cell)
        moment = moment.tz_localize(None) if kind.origin == "date" else with_zone(moment)
        return int(moment.to_datetime64().astype(_TIME_UNITS[kind.origin]).astype(np.int64))
    if kind.is_integer and isinstance(cell, float | np.floating):
        if abs(float(cell)) >= 2**53:
            raise ValueError(f"pandas has rounded {cell:.0f}, for a null beside it. Drop nulls.")
        if cell % 1:
            raise ValueError(f"The model's {kind.dtype} column cannot hold {cell}.")
        return int(cell)
    return cell.item() if isinstance(cell, np.generic) else cell


def _decoded(value: Any) -> Any:
    """Decodes the bytes in a value as text, since a model's strings come as bytes."""
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value
