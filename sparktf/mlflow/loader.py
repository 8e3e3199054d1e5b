"""The loader of a logged model. It is copied into each, so it must import nothing of sparktf."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def _load_pyfunc(path: str) -> Any:
    """Loads a logged model with the copy of sparktf that it holds. MLflow calls it by this name.

    The zip file of that copy has a package of the same name as the file.
    """
    (code,) = Path(path).glob("sparktf*.zip")
    if str(code) not in sys.path:
        sys.path.append(str(code))
    return import_module(f"{code.stem}.inference.served").Served(Path(path))
