"""Checks of the arguments that the fronts have in common."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from sparktf.errors import SparkTFError


def refuse_unknown(function: Callable[..., Any], unknown: Mapping[str, Any]) -> None:
    """Code that moves over from another library may pass options that have no counterpart."""
    if unknown:
        parameters = inspect.signature(function).parameters.values()
        known = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
        raise SparkTFError(
            f"{function.__name__} has no option {', '.join(sorted(unknown))}. Its options are "
            f"{', '.join(known)}."
        )


def is_spark_frame(value: Any) -> bool:
    # Spark 3.5 has no class that both classic and Connect DataFrames derive from.
    return hasattr(type(value), "mapInArrow")


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise SparkTFError(f"{name} must be an integer of at least {least}, not {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise SparkTFError(f"{name} must be True or False, not {value!r}.")


def checked_arguments(name: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise SparkTFError(
            f"{name} must be a list of strings, such as ['--epochs', '3'], not {value!r}."
        )
    return tuple(value)
