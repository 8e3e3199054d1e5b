"""Feeds as NumPy arrays, on their way to `preprocess` and the model.

Each feed's values have an entry for each row. Where rows vary in length, each entry is an array.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import keras
import numpy as np
import torch

from sparktf._options import has_parameter
from sparktf.columns.arrays import Columns
from sparktf.columns.failing_rows import RowError
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.model.signature import Signature
from sparktf.model.signature.structures import arrange

Preprocess = Callable[..., Any]
Values = list[np.ndarray]  # for each feed

_CHARACTERS_PER_TOKEN = 5


def from_parts(feed: Feed, parts: Sequence[np.ndarray]) -> np.ndarray:
    """Makes a feed's values from what `Feed.convert` gives.

    Text becomes str, and a binary column stays bytes.
    """
    values, *splits = parts
    if feed.dtype == "string" and not any(each.origin == "binary" for each in feed.types):
        texts = [each.decode() if isinstance(each, bytes) else each for each in values.flat]
        values = of_objects(texts).reshape(values.shape)
    for ends in reversed(splits):
        values = of_objects([values[start:end] for start, end in pairwise(ends)])
    return values


def converted(signature: Signature, columns: Columns) -> Values:
    return [from_parts(feed, feed.convert(columns)) for feed in signature.features]


def of_objects(entries: Sequence[Any]) -> np.ndarray:
    """Returns an array of objects with one axis, whatever the entries are.

    `np.array` would make one more axis of entries that happen to have the same length.
    """
    return np.fromiter(entries, object, len(entries))


def longest(feed: Feed, rows: np.ndarray) -> list[int]:
    """Gives the greatest length along each axis that may vary, and along those before it."""
    found, level = [], list(rows)
    for axis in range(feed.ragged_rank):
        if axis:
            level = [inner for outer in level for inner in outer]
        found.append(max(map(len, level), default=0))
    return found


def padded(feed: Feed, rows: np.ndarray, lengths: Sequence[int] | None = None) -> np.ndarray:
    if not feed.ragged_rank:
        return rows
    lengths = longest(feed, rows) if lengths is None else lengths
    shape: list[Any] = [len(rows), *lengths, *feed.shape[feed.ragged_rank :]]
    found = np.zeros(shape, feed.dtype)

    def fill(place: np.ndarray, entries: np.ndarray) -> None:
        if entries.dtype != object:
            place[: len(entries)] = entries
            return
        for inner, entry in zip(place, entries, strict=False):
            fill(inner, entry)

    fill(found, rows)
    return found


def sizes(values: Values) -> np.ndarray:
    """Estimates for each row how many tokens or values its texts and its ragged arrays have."""

    def size_of(entry: Any) -> float:
        is_text = isinstance(entry, str | bytes)
        return len(entry) / _CHARACTERS_PER_TOKEN if is_text else np.size(entry)

    varying = [list(map(size_of, each)) for each in values if each.dtype == object]
    return np.sum(varying, 0) if varying else np.zeros(len(values[0]))


def model_input(signature: Signature, values: Values, preprocess: Preprocess | None) -> Any:
    """Gives what the model's `predict` would be given."""
    if preprocess is None:
        names = [feed.name for feed in signature.features]
        return arrange(signature.input_form, names, list(map(padded, signature.features, values)))
    result = preprocessed(signature, values, preprocess)
    return result[0] if signature.label_maker else result


def preprocessed(
    signature: Signature, values: Values, preprocess: Preprocess, training: bool = False
) -> Any:
    """Calls `preprocess`, and gives all that it returns as arrays.

    It gets copies of the values, which it may change.
    """
    columns = {
        feed.name: _copy(each) for feed, each in zip(signature.features, values, strict=True)
    }
    takes_mode = has_parameter(getattr(preprocess, "call", preprocess), "training")
    try:
        result = preprocess(columns, **({"training": training} if takes_mode else {}))
    except Exception as error:
        raise RowError(f"{type(error).__name__}: {error}".rstrip(".")) from error
    return _as_arrays(result, len(values[0]))


def shapes_of(arrays: Any) -> list[tuple[int, ...]]:
    """Gives the shape of a row for each array in a structure."""
    return [tuple(each.shape[1:]) for each in keras.tree.flatten(arrays) if each is not None]


def map_arrays(function: Callable[[Any], Any], arrays: Any) -> Any:
    """Applies `function` to each array in a structure. Keeps None, and the order of dict keys."""
    if isinstance(arrays, Mapping):
        return {name: map_arrays(function, each) for name, each in arrays.items()}
    if isinstance(arrays, list | tuple):
        return type(arrays)(map_arrays(function, each) for each in arrays)
    return None if arrays is None else function(arrays)


def _copy(values: np.ndarray) -> np.ndarray:
    has_arrays = values.dtype == object and values.size and isinstance(values.flat[0], np.ndarray)
    return of_objects(list(map(_copy, values))) if has_arrays else values.copy()


def _as_arrays(result: Any, rows: int, is_in_dict: bool = False) -> Any:
    """Converts a result of `preprocess` to arrays, and raises unless they have `rows` rows.

    A list in a dict holds rows, as a tokenizer gives them. Any other list holds inputs.
    """
    if isinstance(result, Mapping):
        return {name: _as_arrays(each, rows, is_in_dict=True) for name, each in result.items()}
    if isinstance(result, tuple):
        return tuple(_as_arrays(each, rows) for each in result)
    if isinstance(result, list) and not is_in_dict:
        return [_as_arrays(each, rows) for each in result]
    try:
        array = (
            keras.ops.convert_to_numpy(result) if torch.is_tensor(result) else np.asarray(result)
        )
    except ValueError:
        array = of_objects(result)
    if array.dtype.kind not in "biuf" or array.shape[:1] != (rows,):
        raise SparkTFError(
            f"`preprocess` must return arrays of numbers with an entry for each of its {rows} "
            f"rows, and gives one of {array.dtype} with the shape {array.shape}. Pad rows that "
            "vary in length, and join a list of rows with np.stack."
        )
    return array.astype(keras.config.floatx()) if array.dtype == np.float64 else array
