"""The CustomJob for a request, as a dict that Google's client accepts."""

from typing import Any

from sparktf.cloud.configs import MachineConfig
from sparktf.cloud.request import Request
from sparktf.cloud.vertex.machine_types import default_machine, machine_spec
from sparktf.cloud.vertex.options import GoogleOptions


def pools(request: Request) -> list[tuple[MachineConfig, int]]:
    """Returns the machine and the number of replicas of each worker pool.

    Vertex AI takes the first pool, of one replica, for the chief.
    """
    chief = request.chief or request.worker or default_machine()
    workers = [(request.worker or chief, request.worker_count)] if request.worker_count else []
    return [(chief, 1), *workers]


def custom_job(request: Request, options: GoogleOptions, image: str) -> dict[str, Any]:
    container = {"image_uri": image, "args": list(request.arguments)}
    spec = {
        "worker_pool_specs": [
            {"machine_spec": machine_spec(machine), "replica_count": n, "container_spec": container}
            for machine, n in pools(request)
        ],
        "base_output_directory": options.output_dir and {"output_uri_prefix": options.output_dir},
        "service_account": options.service_account,
        "tensorboard": options.tensorboard,
    }
    return {
        "display_name": request.job_id,
        "labels": dict(options.job_labels or {}),
        "job_spec": {key: value for key, value in spec.items() if value},
    }
