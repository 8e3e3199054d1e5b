"""Imports run one way, and each process loads only what it needs."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "sparktf"
# A package may import those before it, and the modules at the top of sparktf.
ORDER = ["_spark", "store", "columns", "staging", "batches"]
ORDER += ["model", "copying", "windows", "cluster", "exchange", "backends", "training"]
ORDER += ["backends.tensorflow", "backends.torch", "inference", "adapting", "engine", "ml"]
ORDER += ["backends.tensorflow.driver", "backends.torch.driver"]
ORDER += ["mlflow", "scripts", "orca", "cloud", "check"]
# The backend, and the interfaces that are TensorFlow's by nature.
OF_TENSORFLOW = tuple(f"sparktf.{x}." for x in ("backends.tensorflow", "scripts", "orca", "cloud"))


def imported(source):
    """The full names of all that the code imports, wherever and however it does."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def layer(name):
    inside = [at for at, each in enumerate(ORDER) if f"{name}.".startswith(f"sparktf.{each}.")]
    return max(inside, default=-1)


def backward_imports(module, source):
    return [name for name in imported(source) if layer(name) > layer(module)]


def modules():
    for file in PACKAGE.rglob("*.py"):
        yield ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts), file.read_text()


def test_imports_run_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(ORDER)
    for module, source in modules():
        if module != "sparktf.__init__":
            assert backward_imports(module, source) == [], module


@pytest.mark.parametrize(
    "statement",
    ["import sparktf.ml.model", "from sparktf import ml", "def late():\n from sparktf.ml import x"],
)
def test_every_form_of_a_backward_import_is_caught(statement):
    assert backward_imports("sparktf.store.location", statement)


def test_only_a_backend_imports_its_library_or_its_own_modules():
    for module, source in modules():
        libraries = {name.partition(".")[0] for name in imported(source)}
        backends = {x.split(".")[2] for x in imported(source) if x.startswith("sparktf.backends.")}
        if not module.startswith((*OF_TENSORFLOW, "sparktf.__init__")):
            assert not (libraries | backends) & {"tensorflow", "tf_keras"}, module
        if not module.startswith("sparktf.backends.torch."):
            assert "torch" not in libraries | backends, module
        if module.startswith("sparktf.exchange."):
            assert "keras" not in libraries, module


def test_keras_and_tensorflow_are_patched_in_one_place():
    for module, source in modules():
        assert not [name for name in imported(source) if name.startswith("unittest")], module
        if not module.startswith("sparktf.backends.tensorflow.patches."):
            assert not re.findall(r"^ *(?:tf|keras)\.[\w.]+ =", source, re.M), module


def test_private_names_are_reached_through_the_guard():
    for module, source in modules():
        private = ("keras.src", "tensorflow.python")
        assert not [name for name in imported(source) if name.startswith(private)], module


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("from sparktf import KerasEstimator, KerasModel", "tensorflow"),
        ("import sparktf.cluster.launcher", "keras"),
        ("import sparktf.cluster.guard.relay", "numpy"),
        ("import sparktf.exchange.by_machine, sparktf.exchange.tls.transport", "tensorflow"),
        ("import sparktf.training.loop", "sparktf.backends.tensorflow"),
        ("import sparktf.cluster.worker, sparktf.backends.tensorflow.worker.jobs", "pyspark"),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(statement, absent):
    code = f"import sys; {statement}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
