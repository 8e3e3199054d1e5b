"""The global generators of Python, NumPy and PyTorch, from which unseeded code draws."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class States:
    python: Any
    numpy: Any
    torch: bytes  # of the CPU's generator

    @classmethod
    def of_this_process(cls) -> "States":
        name, keys, *rest = np.random.get_state()
        numpy = name, np.asarray(keys).tolist(), *rest
        return cls(random.getstate(), numpy, torch.get_rng_state().numpy().tobytes())

    def adopt(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(torch.frombuffer(bytearray(self.torch), dtype=torch.uint8))


@contextmanager
def untouched(seed: int | None = None) -> Iterator[None]:
    """Restores the global generators on exit. Draws within follow `seed`, if there is one."""
    before = States.of_this_process()
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
        yield
    finally:
        before.adopt()


def is_program_seeded() -> bool:
    """Tells from the size of PyTorch's initial seed whether the program has set a seed.

    Keras's seeds have 32 bits, and the one that PyTorch begins with has more.
    """
    return bool(torch.initial_seed() < 1 << 32)


def draw_for_an_iterator() -> None:
    """Draws what Keras's own `fit` does, so that unseeded dropout gets the same numbers here.

    Keras makes a DataLoader's iterator before and after each pass, and each takes one number.
    """
    torch.empty(1, dtype=torch.int64).random_()
