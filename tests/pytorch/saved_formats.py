"""Writes the fixtures of PyTorch's format: `python -m tests.pytorch.saved_formats FOLDER`."""

import os
import sys
import zipfile
from pathlib import Path

from pyspark.sql import SparkSession

from tests.pytorch.test_on_spark import ROWS, own_model
from tests.support.models import frame_of, quiet


def blank_paths(file):
    """Pickled functions name their source files."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            for path in map(os.fsencode, (sys.prefix, sys.base_prefix, Path.cwd())):
                content = content.replace(path, b"." * len(path))
            archive.writestr(name, content)


def main(folder):
    frame = frame_of(SparkSession.builder.master("local[2]").getOrCreate(), ROWS)
    estimator = quiet(own_model(), batch_size=12, epochs=2)
    estimator.save(str(folder / "torch-estimator"))
    estimator.fit(frame).save(str(folder / "torch-model"))
    blank_paths(folder / "torch-estimator/code.pkl")
    blank_paths(folder / "torch-model/network/torch_model/objects.pt")
    for checksum in folder.rglob(".*.crc"):
        checksum.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
