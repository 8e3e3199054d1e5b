"""Scores a pandas DataFrame as `KerasModel.transform` scores Spark's.

This file is copied into each logged model, with its backend's `served.py`. sparktf may be absent
there, so it must import none of it.
"""

import json
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_TIME_UNITS = {"date": "datetime64[D]", "timestamp": "datetime64[us]"}
# Spark gives a UDF's process such variables, and a server that it starts inherits them.
_IS_IN_UDF = any(name.startswith("PYTHON_WORKER_FACTORY_") for name in os.environ)


def _load_pyfunc(path: str) -> "Served":
    """MLflow calls it by this name."""
    return Served(Path(path))


class Served:
    def __init__(self, directory: Path) -> None:
        self._about = json.loads((directory / "columns.json").read_text())
        self._runner = import_module(self._about["runner"]).Runner(directory, self._about)
        self._probabilities = import_module(self._about["probabilities"])

    def predict(self, rows: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        names, columns = self._about["names"], list(self._about["types"])
        if absent := [each for each in columns if each not in rows]:
            raise ValueError(f"The model takes {absent}, which the rows lack. A value may be null.")
        given = rows[columns].reset_index(drop=True)
        complete = given[self._complete_rows(given)]
        groups = [complete] if len(complete) else []
        about, entry = self._about, self._about["entry"]
        ends = about["outputs"] + (about["features"] if entry else [])
        if any(None in each["shape"] for each in ends) or (entry and entry["rows"]):
            groups = [complete.iloc[[at]] for at in range(len(complete))]  # or padding would show
        scored = [part for group in groups for part in self._scored(group)]
        result = pd.concat(scored) if scored else pd.DataFrame(columns=list(filter(None, names)))
        if len(result) < len(given):
            result = result.astype(object).reindex(given.index)
            result = result.where(result.notna(), None)
        return result.set_axis(rows.index)

    def _complete_rows(self, rows: pd.DataFrame) -> np.ndarray:
        complete, mode = np.ones(len(rows), bool), self._about["missing"]
        for name, kind in self._about["types"].items():
            absent = np.array([_is_missing(cell) for cell in rows[name]], bool)
            feeds = [each for each in self._about["features"] if name in each["columns"]]
            takes_gaps = all(each["dtype"].startswith(("float", "string")) for each in feeds)
            if mode == "keep" and takes_gaps and not (kind["depth"] and rows[name].isna().any()):
                continue
            if absent.any() and mode != "skip":
                raise ValueError(
                    f"Column {name!r} has a null, NaN or infinity in row {absent.argmax()}."
                )
            complete &= ~absent
        return complete

    def _scored(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        about = self._about
        values = [self._values(feed, rows) for feed in about["features"]]
        try:
            outputs = self._runner(values)
        except self._runner.row_error:
            if about["missing"] != "skip" or about["input_form"] != "columns":
                raise
            singles = range(len(rows)) if len(rows) > 1 else ()
            return [part for at in singles for part in self._scored(rows.iloc[[at]])]
        columns = self._columns(outputs)
        named = {name: each for name, each in zip(about["names"], columns, strict=True) if name}
        return [pd.DataFrame(named, index=rows.index)]

    def _values(self, feed: dict[str, Any], rows: pd.DataFrame) -> Any:
        """Gives an array, or nested lists for a ragged feed."""
        types, dtype, shape = self._about["types"], feed["dtype"], feed["shape"]
        cells = [[_plain(x, types[name], dtype) for x in rows[name]] for name in feed["columns"]]
        if feed["ragged"]:
            return cells[0]
        parts = [np.array(each, object if dtype == "string" else dtype) for each in cells]
        if length := self._about["window_length"]:
            for name, part in zip(feed["columns"], parts, strict=True):
                if part.shape[1:2] != (length,):
                    raise ValueError(f"Each cell of {name!r} must be a window of {length} values.")
            if len(parts) > 1:  # side by side at each step
                parts = [each[..., None] if each.ndim == 2 else each for each in parts]
        if len({each.shape[:-1] for each in parts}) > 1 or parts[0].ndim < 3:
            parts = [each.reshape(len(rows), -1) for each in parts] if len(parts) > 1 else parts
        joined = np.concatenate(parts, axis=-1)
        lengths = [joined.shape[at + 1] if n is None else n for at, n in enumerate(shape)]
        axes = [[n for n in each if n != 1] for each in (joined.shape[1:], lengths)]
        is_scrambled = axes[0] != axes[1] and min(map(len, axes)) > 1
        if is_scrambled or joined[0:1].size != np.prod(lengths):
            raise ValueError(
                f"{feed['columns']} give {joined.shape[1:]}, and the model takes {shape}."
            )
        return joined.reshape(len(rows), *lengths)

    def _columns(self, outputs: list[np.ndarray]) -> list[Any]:
        about, first = self._about, self._about["outputs"][0]
        floats = [each for each in outputs if each.dtype.kind == "f"]
        if about["missing"] == "error" and any(np.isnan(each).any() for each in floats):
            row = min(np.argwhere(np.isnan(each))[:, 0].min(initial=len(each)) for each in floats)
            raise ValueError(f"The model predicts NaN for row {row}.")
        if about["task"] == "raw":
            decode = np.vectorize(lambda text: text.decode(errors="replace"), [object])
            return [(decode(each) if each.dtype == object else each).tolist() for each in outputs]
        raw = outputs[0].reshape(len(outputs[0]), -1).astype(np.float64)
        if np.isnan(raw).any():
            raise ValueError(
                f"The model predicts NaN for row {np.isnan(raw).any(axis=1).argmax()}."
            )
        if about["task"] == "regression":
            return [raw[:, 0]]
        raw, probability = self._probabilities.raw_and_probabilities(raw, first["logits"])
        index = probability.argmax(axis=1)
        labels = [np.array(first["classes"], object)[index]] if first["classes"] else []
        return [raw.tolist(), probability.tolist(), index.astype(np.float64), *labels]


def _with_zone(moment: pd.Timestamp) -> pd.Timestamp:
    """No zone means UTC, except that Spark gives a UDF the time on the session's clock."""
    if moment.tzinfo or not _IS_IN_UDF:
        return moment
    if zone := _session_zone():
        placed = moment.tz_localize(zone, ambiguous="NaT")
        if placed is not pd.NaT:
            return placed
    raise ValueError(
        f"Spark has passed the time {moment} without its zone, and it is not known which moment "
        "that is. Give the UDF unix_micros(column) in place of the column."
    )


def _session_zone() -> str | None:
    """The zone to which Spark's worker, further up this stack, has converted the times.

    A task's properties have it only if it was set. By default it is that of the driver's JVM.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.endswith(os.path.join("pyspark", "worker.py")):
            newer = getattr(frame.f_locals.get("runner_conf"), "timezone", None)
            older = getattr(frame.f_locals.get("serializer"), "_timezone", None)
            if zone := newer or older:
                return zone
    task = sys.modules["pyspark"].TaskContext.get() if "pyspark" in sys.modules else None
    return task and task.getLocalProperty("spark.sql.session.timeZone")


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, list | tuple | np.ndarray):
        return any(map(_is_missing, cell))
    return bool(pd.isna(cell)) or (isinstance(cell, float | np.floating) and bool(np.isinf(cell)))


def _plain(cell: Any, kind: dict[str, Any], dtype: str) -> Any:
    """Dates are days since 1970, and timestamps microseconds."""
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(each, kind, dtype) for each in cell]
    if pd.isna(cell):
        return "" if dtype == "string" else np.nan
    if kind["origin"] in _TIME_UNITS and not isinstance(cell, int | float | np.number):
        moment = pd.Timestamp(cell)
        moment = moment.tz_localize(None) if kind["origin"] == "date" else _with_zone(moment)
        return int(moment.to_datetime64().astype(_TIME_UNITS[kind["origin"]]).astype(np.int64))
    if "int" in dtype and isinstance(cell, float) and abs(cell) >= 2**53:
        raise ValueError(f"pandas has rounded {cell:.0f}, for a null beside it. Filter nulls out.")
    if "int" in dtype and cell != np.array(cell).astype(dtype):
        raise ValueError(f"The model's {dtype} input cannot hold {cell}.")
    return bytes(cell) if isinstance(cell, bytearray) else cell
