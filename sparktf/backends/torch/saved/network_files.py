"""Writes and reads the files of a model on PyTorch.

torch_model/objects.pt      a snapshot of the Network, without the values of its optimizers
torch_model/versions.json   of Python, Keras and PyTorch, which wrote that
optimizers.npz              those values, which scoring does not need
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import keras
import torch

from sparktf.backends.torch import keras_internals, settings, snapshot
from sparktf.backends.torch.network import Network
from sparktf.copying import seeds
from sparktf.copying.own_classes import OwnClasses
from sparktf.copying.state import ModelState
from sparktf.errors import SparkTFError
from sparktf.model.libraries import is_a
from sparktf.model.reachable import reachable
from sparktf.model.saved import files
from sparktf.model.saved.notes import Notes
from sparktf.model.signature import Signature

OBJECTS, _VERSIONS = "objects.pt", "versions.json"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
VERSIONS = {"Python": _PYTHON, "Keras": keras.__version__, "PyTorch": str(torch.__version__)}


def write(network: Network, signature: Signature, directory: Path) -> OwnClasses:
    folder, model = directory / files.TORCH_MODEL, network.model
    folder.mkdir(parents=True)
    is_repeatable = not (signature.unservable or signature.is_random)
    probe = network.probe.of(model) if is_repeatable else replace(network.probe, outputs=None)
    optimizers = [each for each in reachable(model) if is_a(each, "Optimizer")]
    # Single numbers stay, since a schedule or a callback may share them.
    state = [x.value for each in optimizers for x in each.variables if x.shape]
    own_classes = snapshot.write(
        replace(network, probe=probe), folder / OBJECTS, "the model", state
    )
    (folder / _VERSIONS).write_text(json.dumps(VERSIONS))
    (directory / files.OPTIMIZERS).write_bytes(ModelState.of_optimizers(model).packed)
    (directory / files.SIGNATURE).write_text(signature.to_json())
    Notes(settings.of_this_process(), default_seed=seeds.default_state()).write(directory)
    return own_classes


def read(folder: Path, own_classes: Mapping[str, type] | None = None) -> Network:
    """Loads a Network to Keras's device, and checks it. Call it under the model's settings."""
    check_python(folder)
    network: Network = snapshot.read(folder / OBJECTS, keras_internals.keras_device(), own_classes)
    network.probe.check(
        network.model,
        f"This model predicts something else here than where it was saved, with "
        f"{_listed(_versions_in(folder))}. Install those in place of {_listed(VERSIONS)}, and the "
        "same versions of the libraries that its modules come from.",
    )
    return network


def check_python(folder: Path) -> None:
    """Raises if another version of Python saved the model. Its bytecode would crash this one."""
    if (python := _versions_in(folder)["Python"]) != _PYTHON:
        raise SparkTFError(
            f"This model holds code that Python {python} saved, which Python {_PYTHON} cannot run. "
            "Load it with that Python. There, export() gives a .keras file that any Python opens."
        )


def _versions_in(folder: Path) -> dict[str, str]:
    return dict(json.loads((folder / _VERSIONS).read_text()))


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
