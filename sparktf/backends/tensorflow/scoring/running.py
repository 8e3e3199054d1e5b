"""Runs a loaded SavedModel on columns, for `transform` and for MLflow alike."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sparktf.backends.tensorflow import runtime_settings
from sparktf.backends.tensorflow.scoring.errors import may_be_a_rows_fault, reason_for
from sparktf.backends.tensorflow.scoring.slicing import in_slices
from sparktf.backends.tensorflow.signature import tensors
from sparktf.columns.arrays import Columns
from sparktf.columns.failing_rows import RowError
from sparktf.model.signature import Signature

Serve = Callable[[Any], Any]


def for_many_rows(signature: Signature, slice_rows: int, serve: Serve) -> Serve:
    """Returns a function that passes its rows to `serve` in slices, if the model allows that."""
    # TensorFlow 1's variables cannot enter a loop.
    if signature.entry or signature.trims_padding or not signature.has_fixed_shapes:
        return serve
    return in_slices(serve, tensors.serving_spec(signature), slice_rows)


def call(serve: Serve, settings: Mapping[str, Any], inputs: Any) -> Any:
    """Calls `serve` under these settings, and raises a RowError if a row may be at fault."""
    try:
        with runtime_settings.in_force(settings):
            return serve(inputs)
    except Exception as error:
        if may_be_a_rows_fault(error):
            raise RowError(reason_for(error)) from error
        raise


def score(signature: Signature, serve: Serve, columns: Columns) -> list[np.ndarray]:
    result = serve(tensors.converted(signature, columns))
    return list(map(np.asarray, tensors.flat_outputs(signature, result)))
