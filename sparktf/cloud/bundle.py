"""Chooses which files of the entry point's directory go along with a job."""

import fnmatch
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from sparktf.errors import SparkTFError

SIZE_LIMIT = 100 << 20

_LOG = logging.getLogger("sparktf")
_NEVER = (".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", "node_modules", ".*_cache")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_CREDENTIAL_NAMES = (
    *(".env", ".env.*", ".envrc", ".netrc", ".pypirc", ".npmrc", ".git-credentials", ".boto"),
    *(".ssh", ".aws", ".azure", ".kube", ".docker", ".gnupg", ".config", ".databrickscfg"),
    *("*.p12", "*.pfx", "*.keytab", "kaggle.json", "client_secret*.json"),
)
_CREDENTIAL_TEXT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(\r?\n|\\n)[A-Za-z0-9+/]"
    rb'|\A\s*\{.*"type"\s*:\s*"(\w*service_account|\w*authorized_user|external_account)"',
    re.S,
)
_Rules = list[tuple[Path, GitIgnoreSpec]]


def select_files(directory: Path) -> dict[str, Path]:
    """The files to send, by their path from `directory`."""
    files: dict[str, Path] = {}
    sizes: dict[str, int] = {}
    for file in _walk(directory, directory, _inherited_rules(directory)):
        name = file.relative_to(directory)
        files[name.as_posix()] = file.resolve()
        sizes[name.parts[0]] = sizes.get(name.parts[0], 0) + file.stat().st_size
        # Checked as it grows, in case the directory is somebody's whole home.
        if sizes[name.parts[0]] > SIZE_LIMIT:
            break
    if sum(sizes.values()) > SIZE_LIMIT:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise SparkTFError(
            f"The entry point's directory {directory} holds more than {SIZE_LIMIT >> 20} MiB, "
            f"most of it in {largest}. Keep data in storage that the job can read, or list it in "
            ".gitignore."
        )
    return files


def _walk(root: Path, directory: Path, inherited: _Rules) -> Iterator[Path]:
    rules = inherited + _own_rules(directory)
    for path in sorted(directory.iterdir()):
        if _is_named(path, _NEVER) or _is_ignored(path, rules):
            continue
        if not os.access(path, os.R_OK) and not path.is_symlink():
            raise SparkTFError(f"Cannot read {path}. Make it readable, or list it in .gitignore.")
        if path.is_dir() and any((path / mark).exists() for mark in _ENVIRONMENT_MARKS):
            continue
        if path.is_symlink() and not (path.is_file() and path.resolve().is_relative_to(root)):
            _LOG.warning("Leaving out %s: it links to no file inside %s.", path, root)
        elif _is_credential(root, path):
            _LOG.warning("Leaving out %s: it looks like a credential.", path)
        elif path.is_dir():
            yield from _walk(root, path, rules)
        elif path.is_file():
            yield path


def _is_named(path: Path, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatch(path.name, pattern) for pattern in patterns)


def _is_credential(root: Path, path: Path) -> bool:
    names = (path.name, *path.resolve().relative_to(root).parts)
    if any(_is_named(Path(name), _CREDENTIAL_NAMES) for name in names):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_CREDENTIAL_TEXT.search(file.read(1 << 14)))


def _own_rules(directory: Path) -> _Rules:
    file = directory / ".gitignore"
    if not file.is_file():
        return []
    return [(directory, GitIgnoreSpec.from_lines(file.read_text(errors="replace").splitlines()))]


def _inherited_rules(directory: Path) -> _Rules:
    """Returns the enclosing repository's .gitignore rules from above `directory`.

    There are none if they would ignore the entry point's whole directory.
    """
    if (directory / ".git").exists():
        return []
    rules: _Rules = []
    for parent in directory.parents:
        rules = _own_rules(parent) + rules
        if (parent / ".git").exists():
            return [] if _is_ignored(directory, rules) else rules
    return []


def _is_ignored(path: Path, rules: _Rules) -> bool:
    for base, spec in reversed(rules):  # the nearest file that has an opinion decides
        name = path.relative_to(base).as_posix() + ("/" if path.is_dir() else "")
        if any(pattern.match_file(name) for pattern in spec.patterns):
            return spec.match_file(name)
    return False
