"""Packs the running Python environment for Spark's --archives.

python -m sparktf.pack environment.tar.gz
"""

import argparse
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from sparktf.errors import SparkTFError, missing_extra

__all__: list[str] = []  # only the command is public

_ENDINGS = (".tar.gz", ".tgz", ".tar")
# Spark sends its own jars, and the headers only serve to compile new operations.
_LEFT_OUT = ("*/site-packages/pyspark/jars/*", "*/site-packages/tensorflow/include/*")


def pack_environment(destination: Path) -> None:
    """Writes the running virtual or conda environment to an archive.

    Wherever the archive is unpacked, its bin/python runs this environment and this sparktf.
    """
    if not destination.name.endswith(_ENDINGS):
        raise SparkTFError(f"The archive's name must end in {', '.join(_ENDINGS)}: {destination}.")
    if not destination.parent.is_dir():
        raise SparkTFError(f"There is no directory {destination.parent} for the archive.")
    is_conda = Path(sys.prefix, "conda-meta").is_dir()
    if not is_conda and sys.prefix == sys.base_prefix:
        raise SparkTFError(
            f"{sys.executable} is in no virtual or conda environment, so there is none to pack. "
            "Make one with `python -m venv`, and install sparktf in it."
        )
    packer = _import("conda_pack" if is_conda else "venv_pack")
    refusal = packer.CondaPackException if is_conda else packer.VenvPackException
    file = partial(packer.File, is_conda=False, file_mode="unknown") if is_conda else packer.File
    try:
        environment = (packer.CondaEnv.from_prefix if is_conda else packer.Env)(sys.prefix)
        for pattern in _LEFT_OUT:
            environment = environment.exclude(pattern)
        own = dict(_own_files())
        environment.files = [each for each in environment.files if each.target not in own]
        environment.files += [file(source, target) for target, source in own.items()]
        with tempfile.TemporaryDirectory(prefix="sparktf-") as copies:
            if not is_conda:
                environment.files = [_unlinked(each, copies) for each in environment.files]
            environment.pack(output=str(destination), force=True, compress_level=1)
    except (refusal, OSError) as error:
        raise SparkTFError(f"Cannot pack {sys.prefix}: {error}") from None


def _unlinked(file: Any, copies: str) -> Any:
    """Replaces a script that is a hard link, as uv makes them, by a copy.

    venv_pack would write both the link and its content, which tar cannot read.
    """
    source = Path(file.source)
    is_script = file.target.startswith("bin/") and source.is_file() and not source.is_symlink()
    if not is_script or source.stat().st_nlink == 1:
        return file
    return type(file)(shutil.copy2(source, tempfile.mkdtemp(dir=copies)), file.target)


def _import(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise missing_extra(f"Packing this environment needs {name}", "yarn") from None


def _own_files() -> Iterator[tuple[str, str]]:
    """Yields the place in the archive and the source of each of sparktf's own files.

    An editable install keeps these in a checkout.
    """
    package = Path(__file__).parent
    packages = os.path.relpath(sysconfig.get_path("purelib"), sys.prefix)
    for source in package.rglob("*"):
        if source.is_file():
            yield f"{packages}/{source.relative_to(package.parent)}", str(source)


def main() -> None:
    parser = argparse.ArgumentParser("python -m sparktf.pack", description=__doc__.split("\n")[0])
    parser.add_argument("archive", type=Path, help="the .tar.gz or .tar file to write")
    archive = parser.parse_args().archive
    try:
        pack_environment(archive)
    except SparkTFError as error:
        sys.exit(str(error))
    print(f"Packed {sys.prefix} into {archive} ({archive.stat().st_size / 1e6:,.0f} MB).")


if __name__ == "__main__":
    main()
