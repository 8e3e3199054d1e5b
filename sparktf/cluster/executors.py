"""What a process can learn of its executor from Linux. Spark tells Python neither id nor host."""

import os
from itertools import pairwise
from pathlib import Path


def executor_option(name: str) -> str | None:
    """Reads an option, such as "--hostname", from the command line of this task's executor."""
    executor = executor_of(os.getpid())
    if executor is None:
        return None
    arguments = os.fsdecode(Path(f"/proc/{executor}/cmdline").read_bytes()).split("\0")
    return dict(pairwise(arguments)).get(name)


def executor_of(pid: int) -> int | None:
    """Returns the id of the JVM that process `pid` descends from, or None."""
    while (found := _status(pid)) is not None:
        name, _, parent = found
        if name == "java":
            return pid
        pid = parent
    return None


def is_running(pid: int) -> bool:
    found = _status(pid)
    return found is not None and found[1] != "Z"


def _status(pid: int) -> tuple[str, str, int] | None:
    """A process's name, state and parent."""
    try:
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(") ")
    except OSError:
        return None
    state, parent = tail.split()[:2]
    return head.partition("(")[2], state, int(parent)
