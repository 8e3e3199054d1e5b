"""Whole-number arithmetic that Python has no operator for."""

from typing import Any


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """The quotient, rounded up. Exact for integers of any size, in arrays and tensors too."""
    return -(-dividend // divisor)
