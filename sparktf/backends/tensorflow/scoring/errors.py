"""Tells the errors of TensorFlow that a row's values may have caused."""

import re
from typing import Any


def may_be_a_rows_fault(error: Exception) -> bool:
    from tensorflow import errors

    kinds = errors.InvalidArgumentError, errors.OutOfRangeError, errors.DataLossError
    return isinstance(error, (*kinds, errors.NotFoundError))


def reason_for(error: Any) -> str:
    """Returns an error's cause, without the graph's nodes and the stacks that defined them."""
    text = error.message.rpartition("unavailable>")[2].rpartition("root error(s) found.")[2]
    lines = [line.strip() for line in text.split("[[")[0].strip().splitlines() if line.strip()]
    return re.sub(r"^\(0\) [A-Z_]+: +", "", lines[-1] if lines else type(error).__name__).rstrip(
        "."
    )
