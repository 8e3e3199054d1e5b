"""Pickles users' functions and classes for the workers, keeping their tracebacks readable."""

import io
import linecache
import marshal
import os
from types import CodeType
from typing import Any

import cloudpickle

from sparktf.errors import SparkTFError


def dumps(value: object, what: str) -> bytes:
    """Pickles a value for `pickle.loads` on the workers. `what` names it in the error."""
    buffer = io.BytesIO()
    dump(Pickler(buffer), value, what)
    return buffer.getvalue()


def dump(pickler: cloudpickle.Pickler, value: object, what: str) -> None:
    try:
        pickler.dump(value)
    except Exception as error:
        raise SparkTFError(
            f"Cannot send {what} to the workers: {type(error).__name__}: {error}. It must not hold "
            "or refer to a SparkSession, a DataFrame, an open file or a lock."
        ) from error


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle drops file names, and a notebook's cells are in no file on the workers.
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        first = value.co_firstlineno
        last = max((line or first for _, _, line in value.co_lines()), default=first)
        lines = linecache.getlines(value.co_filename)[first - 1 : last]
        return _load_code, (marshal.dumps(value), lines)


def _load_code(marshalled: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    name, start = code.co_filename, code.co_firstlineno - 1
    if lines and not os.path.exists(name):
        known = list(linecache.getlines(name))
        known += ["\n"] * (start + len(lines) - len(known))
        known[start : start + len(lines)] = lines
        linecache.cache[name] = (0, None, known, name)
    return code
