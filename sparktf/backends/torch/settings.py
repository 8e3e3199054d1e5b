"""The settings of Keras and PyTorch that belong to a process, as JSON for another to adopt."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from sparktf.model import keras_settings

Settings = Mapping[str, Any]


def of_this_process() -> dict[str, Any]:
    return {name: read() for name, (read, _) in _accessors().items()}


def adopt(settings: Settings) -> None:
    for name, (read, change) in _accessors().items():
        if name in settings and settings[name] != read():
            change(settings[name])


@contextmanager
def in_force(settings: Settings) -> Iterator[None]:
    before = of_this_process()
    adopt(settings)
    try:
        yield
    finally:
        adopt(before)


def _accessors() -> dict[str, keras_settings.Access]:
    found, cudnn = keras_settings.accessors(), torch.backends.cudnn
    found["default_dtype"] = (
        lambda: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda name: torch.set_default_dtype(getattr(torch, name)),
    )
    found["matmul"] = torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    found["determinism"] = torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
    for name in ("allow_tf32", "benchmark", "deterministic"):
        found[f"cudnn_{name}"] = partial(getattr, cudnn, name), partial(setattr, cudnn, name)
    return found
