"""Puts a model's inputs, labels or outputs into the structure that it has them in."""

from collections.abc import Sequence
from typing import Any


def arrange(form: str, names: Sequence[str], values: list[Any]) -> Any:
    if form in ("dict", "columns"):
        return dict(zip(names, values, strict=True))
    return values[0] if form == "single" else values
