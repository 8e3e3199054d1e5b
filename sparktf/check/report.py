"""Prints the findings as they come, in a form that is safe to paste into a bug report."""

import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from sparktf import _store_access
from sparktf.errors import SparkTFError

_SECRET_NAME = re.compile(r"secret|password|token|credential|(^|[._-])(key|sas)($|[._-])", re.I)
_SHORTEST_SECRET = 6  # shorter values, such as "true", would blank out ordinary words
# A URL's user and password, its query, and the parameters of a Spark Connect URL.
_SECRET_IN_URL = re.compile(r"(?<=://)[^/@\s]*:[^@\s]*(?=@)|(?<=[?&;])[\w.-]+=[^\s&;]+")


class Report:
    def __init__(self, confs: Mapping[str, str]) -> None:
        """Makes a report that never shows the secrets in `confs` or in the environment."""
        named = [*confs.items(), *os.environ.items()]
        self._secrets = {value for name, value in named if _SECRET_NAME.search(name)}
        self._problems: list[str] = []

    @property
    def is_clean(self) -> bool:
        return not self._problems

    def line(self, topic: str, text: str) -> None:
        print(f"{topic:<11}{self._safe(text)}", flush=True)

    def problem(self, topic: str, text: str) -> None:
        self._problems.append(text)
        self.line(topic, f"PROBLEM {len(self._problems)}, see below")

    @contextmanager
    def trying(self, topic: str) -> Iterator[None]:
        """Reports an error in the block as a problem, and lets the check go on after the block."""
        try:
            yield
        except SparkTFError as error:
            self.problem(topic, str(error))
        except Exception as error:
            lines = [line for line in str(error).splitlines() if not line.startswith("\tat ")]
            self.problem(topic, f"{type(error).__name__}: " + "\n".join(lines[:20]))

    def finish(self) -> None:
        print("\nThis cluster is ready." if self.is_clean else "\nWhat to change:")
        for number, text in enumerate(self._problems, 1):
            print(f"{number}. {textwrap.indent(self._safe(text), '   ').lstrip()}", flush=True)

    def _safe(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return _SECRET_IN_URL.sub("***", _store_access.redacted(text))
