"""The loader of a logged model. It is copied into each, so it must import nothing of sparktf."""

import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def _load_pyfunc(path: str) -> Any:
    """MLflow calls it by this name. The zip file has a package of the same name."""
    (code,) = Path(path).glob("sparktf*.zip")
    if str(code) not in sys.path:
        sys.path.append(str(code))
    return import_module(f"{code.stem}.inference.served").Served(Path(path))
