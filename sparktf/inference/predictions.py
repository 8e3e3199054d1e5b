"""Turns a model's outputs into the values of the output columns."""

import numpy as np
import pyarrow as pa

from sparktf.columns.arrays import nest
from sparktf.columns.feeds import size_of
from sparktf.model.signature import Output

# Spark has no unsigned integers and no half-precision floats.
_WIDENED = {"float16": "float32", "bfloat16": "float32", "uint8": "int16", "uint16": "int32"}
_WIDENED |= {"uint32": "int64", "uint64": "int64"}


def spark_dtype(output: Output) -> str:
    return _WIDENED.get(output.dtype, output.dtype)


def has_two_classes(output: Output) -> bool:
    """Tells whether an output is for two classes.

    Then each score is a field of its own, which Spark reads faster than an array.
    """
    return size_of(output.shape) <= 2


def result_type(task: str, outputs: tuple[Output, ...], vectors: tuple[str, ...]) -> pa.StructType:
    """Returns the types of what `to_arrays` gives, as the fields of a struct."""
    kinds = [pa.float64()]
    if task == "raw":
        kinds = list(map(_raw_type, outputs))
    elif task == "classification":
        scores = kinds * 2 if has_two_classes(outputs[0]) else [_list_of(pa.float64())]
        kinds = scores * len(vectors) + kinds + [pa.string()] * bool(outputs[0].classes)
    return pa.struct([(f"c{index}", kind) for index, kind in enumerate(kinds)])


def _raw_type(output: Output) -> pa.DataType:
    is_text = output.dtype == "string"
    kind = pa.binary() if is_text else pa.from_numpy_dtype(spark_dtype(output))
    for _ in output.shape:
        kind = _list_of(kind)
    return kind


def _list_of(kind: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", kind))  # as Spark names it


def to_arrays(
    task: str, outputs: tuple[Output, ...], values: list[np.ndarray], vectors: tuple[str, ...]
) -> list[pa.Array]:
    """Converts a model's outputs to Arrow arrays, one for each field of `result_type`.

    For classification they are those of "raw" and "probability" that are in `vectors`, and the
    class. Where the labels were text, the predicted label comes last.
    """
    if task == "raw":
        return [_raw(output, each) for output, each in zip(outputs, values, strict=True)]
    scores = values[0].reshape(len(values[0]), -1)
    if task == "regression":
        return [pa.array(scores[:, 0].astype(np.float64))]
    if vectors or scores.shape[1] == 1:
        raw, scores = _raw_and_probabilities(scores.astype(np.float64), outputs[0].logits)
    # A NaN score must not pass for class 0.
    prediction = pa.array(np.where(nan_rows([scores]), np.nan, scores.argmax(axis=1)))
    wanted = [raw if name == "raw" else scores for name in vectors]
    last = [prediction]
    if outputs[0].classes:
        indices = pa.array(scores.argmax(axis=1), mask=nan_rows([scores]))
        last.append(pa.array(outputs[0].classes).take(indices))
    if has_two_classes(outputs[0]):
        return [*(pa.array(column) for each in wanted for column in each.T), *last]
    return [*map(nest, wanted), *last]


def paired(first: pa.Array, second: pa.Array) -> pa.Array:
    """Joins the scores of two classes into one array for each row."""
    values = np.stack([each.to_numpy(zero_copy_only=False) for each in (first, second)], axis=1)
    offsets = pa.array(np.arange(len(first) + 1, dtype=np.int32) * 2)
    return pa.ListArray.from_arrays(offsets, pa.array(values.ravel()), mask=first.is_null())


def nan_rows(values: list[np.ndarray]) -> np.ndarray:
    found = np.zeros(len(values[0]), bool)
    for each in values:
        if each.dtype.kind in "fV" and np.isnan(each).any():
            found |= np.isnan(each).reshape(len(each), -1).any(axis=1)
    return found


def _raw(output: Output, values: np.ndarray) -> pa.Array:
    """Converts one output to an Arrow array. Strings travel as bytes, which need not be UTF-8."""
    return nest(
        values if output.dtype == "string" else values.astype(spark_dtype(output), copy=False)
    )


def _raw_and_probabilities(scores: np.ndarray, logits: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns a classifier's scores as Spark ML has them, where one unit gives two classes."""
    if scores.shape[1] == 1 and logits:
        raw = np.hstack([-scores, scores])
        return raw, np.exp(-np.logaddexp(0, -raw))
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores, scores])
    if not logits:
        return scores, scores
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return scores, powers / powers.sum(axis=1, keepdims=True)
