"""Checks and normalises what users pass: Params, and the arguments of every other interface.

A converter returns the value to use, or raises a ValueError that says what it needs.
"""

import copy
import inspect
import json
import math
import os
import re
import reprlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparktf._store_access import check_no_credentials
from sparktf.errors import SparkTFError

Converter = Callable[[Any], Any]

_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def required(name: str, convert: Converter, value: Any) -> Any:
    try:
        return convert(value)
    except ValueError as error:
        raise SparkTFError(f"`{name}` must be {error}, not {reprlib.repr(value)}.") from None


def optional(name: str, convert: Converter, value: Any) -> Any:
    """Converts a value as `required` does, but lets None pass, since it stands for a default."""
    return None if value is None else required(name, convert, value)


def refuse_unknown(function: Callable[..., Any], unknown: Mapping[str, Any]) -> None:
    """Raises if there are `unknown` options, and lists those that `function` has.

    Code that moves over from another library may pass options that have no counterpart.
    """
    if unknown:
        parameters = inspect.signature(function).parameters.values()
        known = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
        raise SparkTFError(
            f"{function.__name__} has no option {', '.join(sorted(unknown))}. Its options are "
            f"{', '.join(known)}."
        )


def has_parameter(function: Callable[..., Any], name: str) -> bool:
    """Whether `function` has this parameter, and functools.partial has not filled it in."""
    with suppress(ValueError):  # some built-in functions have no signature
        is_given = name in getattr(function, "keywords", ())
        return not is_given and name in inspect.signature(function).parameters
    return False


def is_spark_frame(value: Any) -> bool:
    # Spark 3.5 has no class that both classic and Connect DataFrames derive from.
    return hasattr(type(value), "mapInArrow")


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
    if not _RUN_ID.fullmatch(text(value)):
        raise SparkTFError(
            f"run_id {value!r} must start with a letter or digit, and have at most 128 letters, "
            "digits, dots, dashes and underscores."
        )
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
    if not (callable(value) or hasattr(type(value), "keras_model")):
        raise ValueError(
            "a compiled Keras model, or a function that takes `config` and returns one, or a "
            "KerasModel"
        )
    return value


def objects(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise ValueError("a list")
    return list(value)


def dictionary(value: Any) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a dict")
    return dict(value)


def arguments(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise ValueError("a list of strings, such as ['--epochs', '3']")
    return tuple(value)


def columns(value: Any) -> list[str] | dict[str, Any]:
    if not isinstance(value, Mapping):
        return _names(value)
    return {
        text(key): each if isinstance(each, str) else _some(each) for key, each in value.items()
    }


def some_columns(value: Any) -> list[str] | dict[str, Any]:
    return columns(value) if isinstance(value, Mapping) and value else _some(value)


def weight_columns(value: Any) -> str | dict[str, str]:
    names = [*value, *value.values()] if isinstance(value, Mapping) and value else [value]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a column name, or a dict from output name to column name")
    return dict(value) if isinstance(value, Mapping) else str(value)


def frame(value: Any) -> Any:
    if not is_spark_frame(value):
        raise ValueError("a Spark DataFrame")
    return value


def class_weights(value: Any) -> str | dict[int | str, float]:
    if isinstance(value, str) and value == "balanced":
        return value

    def is_class(key: Any) -> bool:
        return isinstance(key, str) or (_is_number(key) and key % 1 == 0)

    def plain(key: Any) -> int | str:
        """Returns a class index as an int and a label as text.

        An index comes back from JSON as text.
        """
        is_index = not isinstance(key, str) or re.fullmatch("0|-?[1-9][0-9]*", key)
        return int(key) if is_index else str(key)

    if not isinstance(value, Mapping) or not all(
        is_class(key) and _is_number(weight) and weight >= 0 for key, weight in value.items()
    ):
        raise ValueError('"balanced", or a dict from class index or label to a weight of 0 or more')
    return {plain(key): float(weight) for key, weight in value.items()}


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
    if isinstance(value, str):
        raise ValueError(f"a list of column names, such as {[value]}")
    is_ordered = hasattr(value, "__len__") and not isinstance(value, set)
    if not (is_ordered and all(isinstance(name, str) for name in value)):
        raise ValueError('a list of column names, such as ["features"], or a dict of them')
    return list(map(str, value))


def _some(value: Any) -> list[str]:
    if not (names := _names(value)):
        raise ValueError("a list of at least one column name")
    return names
