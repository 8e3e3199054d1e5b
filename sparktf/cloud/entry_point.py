"""Finds the code that `run` is to send: a script, a notebook, or the caller itself."""

import ast
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparktf.cloud import notebook
from sparktf.cloud.program import Program
from sparktf.errors import SparkTFError
from sparktf.scripts.main_module import Part, decode_script

_LOG = logging.getLogger("sparktf")
_MULTI_WORKER = "MultiWorkerMirroredStrategy"
# Not TPUStrategy: no job gets a TPU, so a script that names it falls back on something else.
_STRATEGIES = {_MULTI_WORKER, "OneDeviceStrategy", "MirroredStrategy", "CentralStorageStrategy"}


@dataclass(frozen=True)
class EntryPoint:
    directory: Path
    program: Program
    is_calling_script: bool


def find_entry_point(given: Any, auto_strategy: bool, has_requirements: bool) -> EntryPoint:
    shell = _ipython_shell() if given is None else None
    if shell is not None:
        file, cells = _running_notebook(shell)
        parts = notebook.to_parts(file.name, cells, has_requirements)
    else:
        file = _calling_script() if given is None else _existing_file(given)
        if file.suffix == ".ipynb":
            parts = notebook.to_parts(file.name, notebook.read_cells(file), has_requirements)
        else:
            parts = [(file.name, decode_script(file.read_bytes(), str(file)))]
    program = Program(file.name, parts, auto_strategy and not _strategies_made(parts))
    return EntryPoint(file.parent, program, given is None and shell is None)


def _existing_file(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike) or Path(given).suffix not in (".py", ".ipynb"):
        raise SparkTFError(f"entry_point must be a .py or .ipynb file, or None, not {given!r}.")
    if not Path(given).is_file():
        raise SparkTFError(f"The entry point {Path(given).absolute()} does not exist.")
    return Path(given).resolve()


def _calling_script() -> Path:
    file = getattr(sys.modules["__main__"], "__file__", None)
    if file is None or not os.path.isfile(file):
        raise SparkTFError(
            "entry_point=None sends the calling script or notebook, and this code is in neither. "
            "Save it in a file and pass that as entry_point."
        )
    return Path(file).resolve()


def _ipython_shell() -> Any:
    ipython = sys.modules.get("IPython")
    # Under IPython's %run, the caller is a script.
    if ipython is None or hasattr(sys.modules["__main__"], "__file__"):
        return None
    return ipython.get_ipython()


def _running_notebook(shell: Any) -> tuple[Path, notebook.Cells]:
    history = shell.history_manager
    # A kernel is not told of cells it has not run. VS Code and Jupyter Server name the file.
    named = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME") or ""
    candidates = (Path(named), Path(Path(named).name))
    file = next((f for f in candidates if f.suffix == ".ipynb" and f.is_file()), None)
    if file is not None:
        cells = notebook.read_cells(file)
        if history.input_hist_raw[-1].strip() not in (cell.strip() for cell in cells.values()):
            raise SparkTFError(
                f"The cell that calls run() is not in {file} as last saved. Save the notebook and "
                "run the cell again."
            )
        return file.resolve(), cells
    _LOG.warning(
        "This kernel does not know its notebook's file, so the job is the cells run so far. To "
        "include later cells, pass the notebook's path as entry_point."
    )
    failed = getattr(history, "exceptions", {})
    cells = {n: cell for n, cell in enumerate(history.input_hist_raw) if n and n not in failed}
    return Path.cwd() / "notebook", cells


def check_replicas_train_together(entry: EntryPoint) -> None:
    made = _strategies_made(entry.program.parts)
    if made and _MULTI_WORKER not in made:
        raise SparkTFError(
            f"The job has workers, but its code makes a {min(made)}, under which each replica "
            f"would train alone. Use a {_MULTI_WORKER}, make none and keep "
            'distribution_strategy="auto", or set worker_count=0.'
        )


def _strategies_made(parts: Sequence[Part]) -> set[str]:
    nodes = (node for _, source in parts for node in ast.walk(ast.parse(source)))
    called = (node.func for node in nodes if isinstance(node, ast.Call))
    return _STRATEGIES & {getattr(f, "attr", getattr(f, "id", "")) for f in called}
