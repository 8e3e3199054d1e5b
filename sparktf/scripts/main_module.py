"""Runs a user's source code the way `python script.py` would, inside this process."""

import gc
import io
import linecache
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from sparktf.errors import SparkTFError

# (name in tracebacks, source). A script is one part, and a notebook has one for each cell.
Part = tuple[str, str]

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def decode_script(content: bytes | str, name: str) -> str:
    """Returns the source as text, or raises if it does not compile.

    No worker needs to start to find a syntax error.
    """
    try:
        source = content if isinstance(content, str) else decode_source(content)
        compile(source, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise SparkTFError(f"{name} is not valid Python: {error}") from None
    return source


def run_as_main(
    file: Path, parts: Sequence[Part], arguments: Sequence[str], names: Mapping[str, Any]
) -> None:
    module = ModuleType("__main__")
    vars(module).update(names, __file__=str(file))
    sys.modules["__main__"] = module
    sys.argv = [str(file), *arguments]
    sys.path.insert(0, str(file.parent))
    for name, source in parts:
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    try:
        for name, source in parts:
            exec(compile(source, name, "exec", dont_inherit=True), vars(module))
    except SystemExit as ending:
        if ending.code not in (None, 0):
            raise
    finally:
        _flush_open_files()


def _flush_open_files() -> None:
    """Flushes every buffered file that is open for writing.

    A worker stays up for its peers and is then killed, so Python's exit never does this.
    """
    for candidate in gc.get_objects():
        if type(candidate) in _BUFFERED:
            with suppress(OSError, ValueError):
                if candidate.writable():
                    candidate.flush()
