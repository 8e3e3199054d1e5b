"""Copies sparktf's code into a logged model, so that it scores where sparktf is not installed."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_IMPORTS = re.compile(r"^( *from )sparktf\b", re.MULTILINE)


def write_package(directory: Path, keeps_name: bool) -> None:
    """Writes sparktf's source code into `directory` as one zip file.

    The copy is named after its content, so that models of several releases work in one process. A
    model whose pickles name sparktf's classes needs `keeps_name`.
    """
    files = sorted(_PACKAGE.rglob("*.py"))
    sources = {file.relative_to(_PACKAGE).as_posix(): file.read_text("utf-8") for file in files}
    name = "sparktf"
    if not keeps_name:
        name += f"_{zlib.crc32(''.join(sources.values()).encode()):08x}"
        sources["__init__.py"] = ""  # it would claim the former names of sparktf's modules
    with zipfile.ZipFile(directory / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path, source in sources.items():
            archive.writestr(f"{name}/{path}", _IMPORTS.sub(rf"\g<1>{name}", source))


def write_loader(directory: Path) -> Path:
    loader = _PACKAGE / "mlflow" / "loader.py"
    name = f"load_sparktf_{zlib.crc32(loader.read_bytes()):08x}.py"
    return Path(shutil.copyfile(loader, directory / name))
