"""Models move between this stack and the newest, which is in .venv."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import cloudpickle
import pytest

from sparktf import KerasEstimator, SparkTFError
from tests.stacks import exchange

ROOT = Path(__file__).parents[2]
NEWEST = ROOT / ".venv/bin/python"


@pytest.fixture(scope="module")
def folder(sessions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    exchange.save(sessions.get(), folder / "own")
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
    command = [NEWEST, "-m", "tests.stacks.exchange", folder / "own", folder / "newest"]
    subprocess.run(command, cwd=ROOT, env=environment | {"PYSPARK_PYTHON": str(NEWEST)}, check=True)
    return folder


def read(file):
    return json.loads(file.read_text())


def test_the_newest_stack_opens_these_models_whole(folder):
    found = read(folder / "own/found.json")
    for name, parts in read(folder / "own/expected.json").items():
        for part, values in parts.items():
            assert isinstance(values, list), values
            assert found[name][part] == pytest.approx(values, abs=1e-5)


def test_the_newest_models_score_here_and_open_unless_keras_is_too_old(spark, folder):
    found = exchange.load(spark, folder / "newest")
    for name, expected in read(folder / "newest/expected.json").items():
        assert found[name]["scores"] == pytest.approx(expected["scores"], abs=1e-5)
        if isinstance(found[name]["weights"], str):
            assert "cannot open it. Upgrade Keras" in found[name]["weights"]
        else:
            assert found[name]["weights"] == pytest.approx(expected["weights"])


def test_functions_load_only_in_the_python_that_saved_them(spark, folder):
    path = folder / "newest/estimator"
    saved_by = read(next(path.glob("metadata/part-*")))["pythonVersion"]
    if sys.version.startswith(f"{saved_by}."):
        refusal = "a version of one" if cloudpickle.__version__ < "3" else None
    else:
        refusal = f"that Python {saved_by} saved"
    with pytest.raises(SparkTFError, match=refusal) if refusal else nullcontext():
        assert KerasEstimator.load(path).getOrDefault("preprocess")({}) == 7
