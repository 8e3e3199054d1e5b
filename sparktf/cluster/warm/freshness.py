"""Tells whether this process's modules are still those that a new process would import."""

import importlib
import os
import site
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder
from typing import Any


class _AbsentModules:
    """The last finder in line, which notes the modules that could not be found.

    Libraries try optional modules once, and remember their absence.
    """

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self.names.add(name)


class ImportedCode:
    def __init__(self, load: Callable[[], None]) -> None:
        """Calls `load`, and notes what this process has imported by then."""
        absent = _AbsentModules()
        sys.meta_path.append(absent)
        try:
            load()
        finally:
            sys.meta_path.remove(absent)
        self._path_entries: dict[str, object] = {}
        # Not getattr, which would make a lazy module import itself.
        files = {
            name: getattr(module, "__dict__", {}).get("__file__")
            for name, module in list(sys.modules.items())
        }
        # Installing or removing any package changes the directory that it is in.
        watched = [*files.values(), *site.getsitepackages(), site.getusersitepackages()]
        self._versions = {file: _version(file) for file in watched if isinstance(file, str)}
        self._origins = {
            name: {None, files.get(name), _origin(name, sys.path)}
            for name in {*files, *absent.names} - {"__main__", "__mp_main__"}
            if name.isidentifier()
        }

    def change(self, module_path: Sequence[str]) -> str | None:
        """What a process with this module path would import differently, if anything.

        Afterwards a fork of this process finds on that path what is there now.
        """
        for file, version in self._versions.items():
            if _version(file) != version:
                return f"{file} has changed"
        # Python remembers what each directory and archive held. Reading Spark's again is slow.
        entries: dict[str, object] = {entry: _version(entry) for entry in module_path}
        if entries != self._path_entries:
            self._path_entries = entries
            importlib.invalidate_caches()
        for name, known in self._origins.items():
            if (origin := _origin(name, module_path)) not in known:
                return f"{name} now comes from {origin}"
        return None


def _version(file: str) -> tuple[int, int, int] | None:
    try:
        found = os.stat(file)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _origin(name: str, module_path: Sequence[str]) -> str | None:
    spec = PathFinder.find_spec(name, list(module_path))
    return spec.origin if spec else None
