"""What `inference/served.py` and MLflow have to know of a model's columns."""

from dataclasses import asdict, replace
from typing import Any

from mlflow.models import ModelSignature
from mlflow.types import schema
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from sparktf.columns.arrays import ColumnType
from sparktf.columns.feeds import Feed, size_of
from sparktf.errors import SparkTFError
from sparktf.inference.served import FORMAT_VERSION
from sparktf.inference.transform import Transform
from sparktf.model.signature import Output, Signature


def of(trained: Signature, transform: Transform) -> tuple[dict[str, Any], ModelSignature]:
    signature = trained.bound_to(transform.feature_cols)
    task = signature.resolve_task(transform.task)
    names = transform.added_names(task, signature.outputs)
    length = transform.window["length"] if transform.window else None
    types = {
        name: kind
        for feed in signature.features
        for name, kind in zip(feed.columns, _cell_types(feed, length), strict=True)
    }
    described = {
        "version": FORMAT_VERSION,
        "signature": signature.to_json(),
        "types": {name: asdict(kind) for name, kind in types.items()},
        "task": task,
        "names": names,
        "vectors": list(transform.vectors),
        "missing": transform.missing,
        "window_length": length,
    }
    is_required = transform.missing == "error"
    inputs = [
        ColSpec(_input_type(kind, is_required), name, required=is_required)
        for name, kind in types.items()
    ]
    results = zip(names, _output_types(task, signature.outputs, names), strict=True)
    outputs = [ColSpec(kind, name) for name, kind in results if name]
    return described, ModelSignature(Schema([*inputs]), Schema([*outputs]))


def _cell_types(feed: Feed, window_length: int | None) -> list[ColumnType]:
    """Gives the type of each column. With `window`, a cell has the values of all its rows."""
    if window_length is None:
        return list(feed.types or _guessed_types(feed))
    of_rows = feed.types or _guessed_types(replace(feed, shape=feed.shape[1:]))
    return [replace(kind, depth=kind.depth + 1) for kind in of_rows]


def _guessed_types(feed: Feed) -> list[ColumnType]:
    """Guesses the columns' types from a feed, for a model that sparktf has not trained on them."""
    if size_of(feed.shape) == len(feed.columns) and None not in feed.shape:
        return [ColumnType(feed.dtype)] * len(feed.columns)
    if len(feed.columns) == 1:
        return [ColumnType(feed.dtype, len(feed.shape))]
    raise SparkTFError(
        f"log_model cannot tell which of {list(feed.columns)} are arrays. Set feature_cols to one "
        f"array column for {feed.name!r}, or to a column for each value."
    )


def _input_type(kind: ColumnType, is_required: bool) -> Any:
    """Returns MLflow's type for an input column, or its AnyType where a stricter one would fail.

    MLflow's own types refuse a time with a zone, and many a batch with a null integer.
    """
    any_type = getattr(schema, "AnyType", None)  # from MLflow 2.19
    if any_type and (kind.is_time or ("int" in kind.dtype and not is_required)):
        return any_type()
    if kind.is_time:
        return _nested(DataType.datetime, kind.depth)
    return _nested(DataType.binary if kind.origin else _widest(kind.dtype), kind.depth)


def _output_types(task: str, outputs: tuple[Output, ...], names: list[str]) -> list[Any]:
    if task == "raw":
        return [_nested(_widest(each.dtype), len(each.shape)) for each in outputs]
    last = [DataType.double, DataType.string] if outputs[0].classes else [DataType.double]
    return [Array(DataType.double)] * (len(names) - len(last)) + last


def _widest(dtype: str) -> DataType:
    """Returns MLflow's widest type for values of this kind.

    MLflow widens what it is given, and refuses to narrow it.
    """
    if "int" in dtype:
        return DataType.long
    return {"string": DataType.string, "bool": DataType.boolean}.get(dtype, DataType.double)


def _nested(kind: Any, depth: int) -> Any:
    for _ in range(depth):
        kind = Array(kind)
    return kind
