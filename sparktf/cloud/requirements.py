"""Reads a requirements file, and installs it for one Spark worker alone."""

import importlib.util
import os
import re
import site
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

from sparktf.errors import SparkTFError

_INCLUDE = re.compile(r"\s*(?:-r\s*|--requirement[=\s]\s*)(?!\w+://)(\S+)\s*(#.*)?")


def read_requirements(given: Any, including: tuple[Path, ...] = ()) -> str:
    """Returns a requirements file's text, with each `-r other.txt` replaced by that file's."""
    try:
        file = Path(given).resolve()
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, TypeError, UnicodeDecodeError) as error:
        raise SparkTFError(f"Cannot read requirements_txt: {error}") from None
    if file in including:
        raise SparkTFError(f"The requirements file {file} includes itself.")
    text = ""
    for line in lines:
        if other := _INCLUDE.fullmatch(line):
            text += read_requirements(file.parent / other[1], (*including, file))
        else:
            text += line + "\n"
    return text


def install(requirements: str, directory: Path, environment: Path) -> None:
    """Puts what the executor lacks into a new `environment`, ahead of the executor's packages.

    pip runs in a virtual environment that sees those packages, so it neither fetches TensorFlow
    again, as --target would, nor uninstalls anything of the executor's, as --prefix would.
    """
    venv.create(environment, symlinks=True, with_pip=not importlib.util.find_spec("pip"))
    packages = environment / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    before = set(packages.iterdir())
    os.environ["PYTHONPATH"] = os.pathsep.join([str(packages), *filter(None, sys.path)])
    os.environ["PATH"] = os.pathsep.join([str(environment / "bin"), os.environ.get("PATH", "")])
    file = directory / ".sparktf-requirements.txt"  # pip finds `-c` files from here
    file.write_text(requirements, encoding="utf-8")
    pip = subprocess.run(
        [environment / "bin/python", "-m", "pip", "install", "-q", "--no-input", "-r", file],
        cwd=directory,
        env={**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if pip.returncode:
        raise SparkTFError(f"pip could not install requirements_txt:\n{pip.stdout[-4000:]}")
    for path in set(packages.iterdir()) - before:
        # A namespace package, such as `google`, has no file and takes new parts at any time.
        if getattr(sys.modules.get(path.name.removesuffix(".py")), "__file__", None):
            raise SparkTFError(
                f"requirements_txt needs another version of {path.name}, which the worker itself "
                "runs on. Allow the executors' version, or install the other one on them."
            )
    sys.path.insert(0, str(packages))
    site.addsitedir(str(packages))
    importlib.invalidate_caches()
