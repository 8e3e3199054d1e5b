"""Checks and normalises the values of Params. A converter raises ValueError with what it needs."""

import copy
import json
import math
import os
import reprlib
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparktf.engine.runs import check_run_id
from sparktf.errors import SparkTFError
from sparktf.store.location import check_no_credentials

Converter = Callable[[Any], Any]


def checked(name: str, convert: Converter, value: Any) -> Any:
    """None passes, since it stands for a default."""
    try:
        return None if value is None else convert(value)
    except ValueError as error:
        raise SparkTFError(f"`{name}` must be {error}, not {reprlib.repr(value)}.") from None


def whole(least: int, most: float = math.inf) -> Converter:
    def convert(value: Any) -> int:
        if not (_is_number(value) and least <= value <= most and value == int(value)):
            span = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
            raise ValueError(f"a whole number {span}")
        return int(value)

    return convert


def one_of(*choices: str) -> Converter:
    def convert(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(" or ".join(f'"{choice}"' for choice in choices))
        return value

    return convert


def positive(value: Any) -> float:
    if not (_is_number(value) and value > 0):
        raise ValueError("a number above 0")
    return float(value)


def fraction(value: Any) -> float:
    if not (_is_number(value) and 0 <= value < 1):
        raise ValueError("a number from 0 to below 1")
    return float(value)


def flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError("True or False")
    return bool(value)


def verbosity(value: Any) -> int:
    return int(value) if isinstance(value, bool) else whole(0, 2)(value)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("a string")
    return str(value)


def run_id(value: Any) -> str:
    check_run_id(text(value))
    return value


def path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ValueError("a path or a URI")
    check_no_credentials(str(os.fspath(value)))
    return str(os.fspath(value))


def function(value: Any) -> Any:
    if not callable(value):
        raise ValueError("a function")
    return value


def model(value: Any) -> Any:
    if not callable(value):
        raise ValueError(
            "a compiled Keras model, or a function that takes `config` and returns one"
        )
    return value


def objects(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ValueError("a list")
    return list(value)


def columns(value: Any) -> list[str] | dict[str, Any]:
    if not isinstance(value, Mapping):
        return _names(value)
    return {
        text(key): each if isinstance(each, str) else _some(each) for key, each in value.items()
    }


def some_columns(value: Any) -> list[str] | dict[str, Any]:
    return columns(value) if isinstance(value, Mapping) and value else _some(value)


def class_weights(value: Any) -> dict[int, float]:
    # The keys come back from JSON as text.
    def is_class(key: Any) -> bool:
        return (
            key.lstrip("-").isdigit() if isinstance(key, str) else _is_number(key) and key % 1 == 0
        )

    if not isinstance(value, Mapping) or not all(
        is_class(key) and _is_number(weight) and weight >= 0 for key, weight in value.items()
    ):
        raise ValueError("a dict from class index to a weight of 0 or more")
    return {int(key): float(weight) for key, weight in value.items()}


def config(value: Any) -> dict[str, Any]:
    def plain(each: Any) -> Any:
        if isinstance(each, Mapping):
            return {key: plain(inner) for key, inner in each.items()}
        if isinstance(each, list | tuple):
            return (tuple if isinstance(each, tuple) else list)(map(plain, each))
        return each.tolist() if isinstance(each, np.generic | np.ndarray) else copy.copy(each)

    try:
        result = plain(dict(value))
        json.dumps(result)
    except (TypeError, ValueError):
        raise ValueError("a dict of numbers, strings, booleans, lists and dicts") from None
    return result


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, Integral) or (isinstance(value, Real) and math.isfinite(value))
    return is_real and not isinstance(value, bool)


def _names(value: Any) -> list[str]:
    names = (
        list(value) if hasattr(value, "__len__") and not isinstance(value, str | set) else [None]
    )
    if not all(isinstance(name, str) for name in names):
        raise ValueError('a list of column names, such as ["features"], or a dict of them')
    return list(map(str, names))


def _some(value: Any) -> list[str]:
    if not (names := _names(value)):
        raise ValueError("a list of at least one column name")
    return names
