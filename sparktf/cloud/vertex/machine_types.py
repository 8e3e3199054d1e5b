"""Chooses the Vertex AI machine type for a MachineConfig.

The figures are from Google's "Configure compute resources" page for custom training.
"""

import logging
from datetime import date
from typing import Any, NamedTuple

from sparktf.cloud.configs import COMMON_MACHINE_CONFIGS, AcceleratorType, MachineConfig
from sparktf.errors import SparkTFError

_LOG = logging.getLogger("sparktf")


class _Type(NamedTuple):
    name: str
    cores: int
    memory: float


_N1 = [
    _Type(f"n1-{family}-{cores}", cores, round(cores * memory_per_core, 1))
    for family, memory_per_core, sizes in (
        ("standard", 3.75, (4, 8, 16, 32, 64, 96)),
        ("highmem", 6.5, (2, 4, 8, 16, 32, 64, 96)),
        ("highcpu", 0.9, (16, 32, 64, 96)),
    )
    for cores in sizes
]


def _n1_up_to(cores: int) -> list[_Type]:
    return [each for each in _N1 if each.cores <= cores]


def _g2(*sizes: int) -> list[_Type]:
    return [_Type(f"g2-standard-{cores}", cores, 4 * cores) for cores in sizes]


# For each accelerator, the machine types that take each count of it.
_TYPES: dict[str, dict[int, list[_Type]]] = {
    "CPU": {0: _N1},
    "T4": {1: _n1_up_to(16), 2: _n1_up_to(32), 4: _N1},
    "P4": {1: _n1_up_to(16), 2: _n1_up_to(32), 4: _N1},
    "V100": {1: _n1_up_to(8), 2: _n1_up_to(16), 4: _n1_up_to(32), 8: _N1},
    "L4": {1: _g2(4, 8, 12, 16, 32), 2: _g2(24), 4: _g2(48), 8: _g2(96)},
    "A100": {n: [_Type(f"a2-highgpu-{n}g", 12 * n, 85 * n)] for n in (1, 2, 4, 8)},
}
_LAST_DAYS = {"T4": date(2027, 8, 1), "P4": date(2027, 8, 1)}


def default_machine() -> MachineConfig:
    return COMMON_MACHINE_CONFIGS["T4_1X" if date.today() < _LAST_DAYS["T4"] else "L4_1X"]


def machine_spec(machine: MachineConfig) -> dict[str, Any]:
    """The smallest machine type that has at least what `machine` asks for."""
    kind, count = machine.accelerator_type, machine.accelerator_count
    if kind.value not in _TYPES:
        raise SparkTFError(f"Google has retired {kind.name}. Choose one of {list(_TYPES)}.")
    if kind.value in _LAST_DAYS:
        message = "Vertex AI retires %s on %s. COMMON_MACHINE_CONFIGS['L4_1X'] has its successor."
        _LOG.warning(message, kind.name, _LAST_DAYS[kind.value])
    if count not in _TYPES[kind.value]:
        raise SparkTFError(
            f"Vertex AI attaches {list(_TYPES[kind.value])} of {kind.name} to a machine, not "
            f"{count}."
        )
    offered = sorted(_TYPES[kind.value][count], key=lambda each: (each.cores, each.memory))
    for each in offered:
        if each.cores >= machine.cpu_cores and each.memory >= machine.memory:
            if kind is AcceleratorType.NO_ACCELERATOR:
                return {"machine_type": each.name}
            return {
                "machine_type": each.name,
                "accelerator_type": kind.name,
                "accelerator_count": count,
            }
    raise SparkTFError(
        f"No Vertex AI machine with {count} of {kind.name} has {machine.cpu_cores} cores and "
        f"{machine.memory:g} GB. The largest is {offered[-1].name}, with {offered[-1].cores} cores "
        f"and {offered[-1].memory:g} GB. Ask for less, or for more accelerators."
    )
