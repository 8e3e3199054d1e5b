"""Turns a model's outputs into the values of the output columns."""

import numpy as np
import pyarrow as pa

from sparktf.columns.arrays import nest
from sparktf.columns.feeds import size_of
from sparktf.inference.probabilities import raw_and_probabilities
from sparktf.model.signature import Output

# Spark has no unsigned integers and no half-precision floats.
_WIDENED = {"float16": "float32", "bfloat16": "float32", "uint8": "int16", "uint16": "int32"}
_WIDENED |= {"uint32": "int64", "uint64": "int64"}


def spark_dtype(output: Output) -> str:
    return _WIDENED.get(output.dtype, output.dtype)


def has_two_classes(output: Output) -> bool:
    """Then each score is a field of its own, which Spark reads faster than an array."""
    return size_of(output.shape) <= 2


def to_arrays(
    task: str, outputs: tuple[Output, ...], values: list[np.ndarray], vectors: tuple[str, ...]
) -> list[pa.Array]:
    """For classification: those of "raw" and "probability" that are in `vectors`, and the class.

    Where the labels were text, the predicted one comes last.
    """
    if task == "raw":
        return [_raw(output, each) for output, each in zip(outputs, values, strict=True)]
    scores = values[0].reshape(len(values[0]), -1)
    if task == "regression":
        return [pa.array(scores[:, 0].astype(np.float64))]
    if vectors or scores.shape[1] == 1:
        raw, scores = raw_and_probabilities(scores.astype(np.float64), outputs[0].logits)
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


def nan_rows(values: list[np.ndarray]) -> np.ndarray:
    found = np.zeros(len(values[0]), bool)
    for each in values:
        if each.dtype.kind in "fV" and np.isnan(each).any():
            found |= np.isnan(each).reshape(len(each), -1).any(axis=1)
    return found


def _raw(output: Output, values: np.ndarray) -> pa.Array:
    """Strings travel as bytes, which need not be UTF-8."""
    return nest(
        values if output.dtype == "string" else values.astype(spark_dtype(output), copy=False)
    )
