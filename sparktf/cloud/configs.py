"""The machines a job asks for, and the image it runs in."""

import math
import re
from dataclasses import dataclass
from enum import Enum
from typing import Any

from sparktf import _options as to
from sparktf.errors import SparkTFError

_IMAGE = re.compile(
    r"([A-Za-z0-9][A-Za-z0-9.-]*(:\d+)?/)?[a-z0-9][a-z0-9._/-]*"
    r"(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?",
    re.ASCII,
)
_BUCKET = re.compile(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]")


class AcceleratorType(Enum):
    """The kinds of accelerator that a `MachineConfig` can name. A job with a TPU is refused."""

    NO_ACCELERATOR = "CPU"
    NVIDIA_TESLA_K80 = "K80"
    NVIDIA_TESLA_P100 = "P100"
    NVIDIA_TESLA_V100 = "V100"
    NVIDIA_TESLA_P4 = "P4"
    NVIDIA_TESLA_T4 = "T4"
    NVIDIA_L4 = "L4"
    NVIDIA_TESLA_A100 = "A100"
    TPU_V2 = "TPU_V2"
    TPU_V3 = "TPU_V3"

    @property
    def _is_tpu(self) -> bool:
        return self.name.startswith("TPU")


@dataclass(frozen=True, init=False)
class MachineConfig:
    """The least that one machine must have. `memory` is in GB."""

    cpu_cores: int
    memory: float
    accelerator_type: AcceleratorType
    accelerator_count: int

    def __init__(
        self,
        cpu_cores: int = 8,
        memory: float = 30,
        accelerator_type: AcceleratorType | str = "auto",
        accelerator_count: int | None = None,
    ) -> None:
        if accelerator_type == "auto":
            accelerator_type = "CPU" if accelerator_count == 0 else "T4"
        try:
            kind = AcceleratorType(accelerator_type)
        except ValueError:
            known = [each.value for each in AcceleratorType]
            raise SparkTFError(
                f"accelerator_type must be an AcceleratorType or one of {known}, not "
                f"{accelerator_type!r}."
            ) from None
        has_one = kind is not AcceleratorType.NO_ACCELERATOR
        count = int(has_one) if accelerator_count is None else accelerator_count
        count = to.required("accelerator_count", to.whole(int(has_one)), count)
        if count and not has_one:
            raise SparkTFError(f"accelerator_count={count} needs an accelerator_type.")
        # TensorFlow Cloud's TPU configs leave cores and memory at None.
        if not kind._is_tpu:
            cpu_cores = to.required("cpu_cores", to.whole(1), cpu_cores)
            if not isinstance(memory, int | float) or not 0 < memory < math.inf:
                raise SparkTFError(f"memory must be a positive number of GB, not {memory!r}.")
        vars(self).update(
            cpu_cores=cpu_cores, memory=memory, accelerator_type=kind, accelerator_count=count
        )


COMMON_MACHINE_CONFIGS = {
    "CPU": MachineConfig(4, 15, "CPU"),
    **{f"{gpu}_1X": MachineConfig(8, 30, gpu, 1) for gpu in ("K80", "P100", "P4", "V100", "T4")},
    **{f"{gpu}_4X": MachineConfig(16, 60, gpu, 4) for gpu in ("K80", "P100", "P4", "V100", "T4")},
    "K80_8X": MachineConfig(32, 120, "K80", 8),
    "L4_1X": MachineConfig(8, 32, "L4", 1),
    "A100_1X": MachineConfig(12, 85, "A100", 1),
    "TPU": MachineConfig(accelerator_type="TPU_V3", accelerator_count=8),
}


def checked_machine(name: str, value: Any) -> MachineConfig | None:
    """Returns the MachineConfig, or raises if it is none or asks for a TPU.

    For "auto" it returns None, which each back end resolves in its own way.
    """
    if value is None or value == "auto":
        return None
    if not isinstance(value, MachineConfig):
        raise SparkTFError(
            f"{name} must be 'auto' or a MachineConfig, such as COMMON_MACHINE_CONFIGS['CPU'], "
            f"not {value!r}."
        )
    if value.accelerator_type._is_tpu:
        raise SparkTFError(f"{name} asks for a TPU, and sparktf runs on CPUs and GPUs only.")
    return value


@dataclass(frozen=True, init=False)
class DockerConfig:
    """The image to push, the image to build on, and a bucket if Cloud Build is to build it."""

    image: str | None
    parent_image: str | None
    image_build_bucket: str | None

    def __init__(
        self,
        image: str | None = None,
        parent_image: str | None = None,
        *,
        image_build_bucket: str | None = None,
        **unknown: Any,
    ) -> None:
        to.refuse_unknown(DockerConfig, unknown)
        vars(self).update(
            image=image, parent_image=parent_image, image_build_bucket=image_build_bucket
        )
        for name, value in (("image", self.image), ("parent_image", self.parent_image)):
            if value is not None and not (isinstance(value, str) and _IMAGE.fullmatch(value)):
                raise SparkTFError(f"{name} must be like registry/name:tag, not {value!r}.")
        if self.image and ("@" in self.image or "/" not in self.image):
            raise SparkTFError(
                f"image says where to push, so it needs a registry and no digest: {self.image!r}."
            )
        bucket = self.image_build_bucket
        if bucket is not None and not (isinstance(bucket, str) and _BUCKET.fullmatch(bucket)):
            raise SparkTFError(
                f"image_build_bucket must be a bucket's name, without gs://, not {bucket!r}."
            )
