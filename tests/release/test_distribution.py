"""What users install: a wheel built from the sdist, and a git URL."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.snippets import snippet

ROOT = Path(__file__).parents[2]
UV = str(Path(sys.executable).with_name("uv"))
pytestmark = pytest.mark.timeout(900)
USE_THE_EXTRAS = """
import pathlib, sparktf.cloud, sparktf.pack
rows = assembler.transform(train)
pathlib.Path("job").mkdir()
pathlib.Path("job/train.py").touch()
for use in [
    lambda: estimator.fit(rows, {estimator.callbacks: [keras.callbacks.TensorBoard()]}),
    lambda: estimator.fit(rows, {estimator.reader: "petastorm"}),
    lambda: fitted.stages[-1].plot_history(),
    lambda: fitted.stages[-1].export("hdfs://127.0.0.1:1/model"),
    lambda: sparktf.pack.pack_environment(pathlib.Path("packed.tar")),
    lambda: sparktf.mlflow.autolog(),
    lambda: sparktf.cloud.run("job/train.py", docker_config="auto", project="lab"),
]:
    try:
        use()
    except sparktf.SparkTFError as error:
        print(error)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files that git would keep, as a repository of their own."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=copy)
    return copy


def install(directory, requirement):
    """Into the directory's own environment. Gives a function that runs Python code there."""
    python = directory / "clean/bin/python"
    run(UV, "venv", "--python", sys.executable, directory / "clean")
    run(UV, "pip", "install", "--python", python, requirement)
    unset = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "SPARK_HOME")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"PYSPARK_PYTHON": str(python)}
    return lambda code: run(python, "-c", code, cwd=directory, env=environment).splitlines()


def test_the_wheel_runs_the_main_job_and_names_missing_extras(repository, tmp_path):
    run(UV, "build", "--python", sys.executable, "--out-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packaged = [name for name in archive.namelist() if ".dist-info" not in name]
    assert "sparktf/py.typed" in packaged
    assert {name.partition("/")[0] for name in packaged} == {"sparktf"}

    score, *hints = install(tmp_path, wheel)(snippet("README.md") + USE_THE_EXTRAS)

    assert float(score) > 0.99
    extras = ["tensorboard", "petastorm", "plot", "yarn", "yarn", "mlflow", "gcp"]
    for extra, hint in zip(extras, hints, strict=True):
        assert hint.endswith(f"Install sparktf with its `{extra}` extra."), hint


@pytest.mark.full
def test_a_git_url_with_the_extras_runs_the_main_job(repository, tmp_path):
    """Petastorm's extra needs older versions, which `make test-oldest` has."""
    requirement = f"sparktf[connect,gcp,plot,tensorboard,yarn] @ git+file://{repository}"
    modules = "pyspark.sql.connect.session, sparktf.cloud.vertex.clients, matplotlib, tensorboard"
    code = f"{snippet('README.md')}import {modules}, conda_pack, hdfs_native, venv_pack"

    assert float(install(tmp_path, requirement)(code)[0]) > 0.99
