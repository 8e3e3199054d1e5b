"""`sparktf.cloud.run`: checks and packages a job, and hands it to a back end."""

import os
import sys
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from sparktf import _options as to
from sparktf._backend import check_has_tensorflow
from sparktf.cloud.configs import DockerConfig, MachineConfig, checked_machine
from sparktf.cloud.entry_point import check_replicas_train_together, find_entry_point
from sparktf.cloud.program import remote
from sparktf.cloud.request import Request
from sparktf.cloud.requirements import read_requirements
from sparktf.errors import SparkTFError


def run(
    entry_point: str | os.PathLike[str] | None = None,
    requirements_txt: str | os.PathLike[str] | None = None,
    docker_config: DockerConfig | str | None = None,
    distribution_strategy: str | None = "auto",
    chief_config: MachineConfig | str = "auto",
    worker_config: MachineConfig | str = "auto",
    worker_count: int = 0,
    entry_point_args: Sequence[str] | None = None,
    stream_logs: bool = False,
    job_labels: Mapping[str, str] | None = None,
    service_account: str | None = None,
    *,
    project: str | None = None,
    region: str | None = None,
    output_dir: str | None = None,
    tensorboard: str | None = None,
    credentials: Any = None,
    dry_run: bool = False,
    **unknown: Any,
) -> Any:
    """Runs a script or notebook on a chief and `worker_count` workers, on Spark or on Vertex AI.

    Args:
        entry_point: A .py or .ipynb file; by default the calling one.
        requirements_txt: A pip requirements file, installed for this job alone.
        docker_config: A `DockerConfig` or "auto". It sends the job to Vertex AI.
        distribution_strategy: "auto", or None for code that makes its own.
        chief_config: A `MachineConfig`, or "auto".
        worker_config: The same for each worker.
        worker_count: Replicas besides the chief.
        entry_point_args: The job's `sys.argv[1:]`.
        stream_logs: Whether to show the job's output here until it ends.
        job_labels: On Vertex AI, the job's labels.
        service_account: On Vertex AI, the account that it runs as.
        project: On Vertex AI, the Google Cloud project.
        region: On Vertex AI, the region.
        output_dir: On Vertex AI, a gs:// folder for the job's output.
        tensorboard: On Vertex AI, a TensorBoard instance.
        credentials: On Vertex AI, Google credentials in place of the default ones.
        dry_run: On Vertex AI, sends nothing, and returns the Dockerfile, the job and its files.

    Returns:
        A dict with "job_id" and "docker_image". Inside the job, None: there it does nothing.

    Example::

        sparktf.cloud.run("train.py", worker_count=3, stream_logs=True)
    """
    if remote():
        return None
    to.refuse_unknown(run, unknown)
    if docker_config is None:
        check_has_tensorflow("sparktf.cloud", "Use KerasEstimator, which also runs on PyTorch.")
    worker_count = to.required("worker_count", to.whole(0), worker_count)
    stream_logs = to.required("stream_logs", to.flag, stream_logs)
    dry_run = to.required("dry_run", to.flag, dry_run)
    if distribution_strategy not in ("auto", None):
        raise SparkTFError(
            f"distribution_strategy must be 'auto', or None for code that makes its own, not "
            f"{distribution_strategy!r}."
        )
    google: dict[str, Any] = {
        "job_labels": job_labels,
        "service_account": service_account,
        "project": project,
        "region": region,
        "output_dir": output_dir,
        "tensorboard": tensorboard,
        "credentials": credentials,
    }
    docker = _checked_docker_config(docker_config, {**google, "dry_run": dry_run})
    arguments = to.optional("entry_point_args", to.arguments, entry_point_args) or ()
    chief = checked_machine("chief_config", chief_config)
    worker = checked_machine("worker_config", worker_config) if worker_count else None
    requirements = None if requirements_txt is None else read_requirements(requirements_txt)
    entry = find_entry_point(entry_point, distribution_strategy == "auto", requirements is not None)
    if worker_count:
        check_replicas_train_together(entry)

    # Imported late: a container has this package, but none of its dependencies.
    from sparktf.cloud.bundle import select_files

    request = Request(
        job_id=f"sparktf-{uuid.uuid4().hex[:12]}",
        program=entry.program,
        files=select_files(entry.directory),
        requirements=requirements,
        arguments=arguments,
        chief=chief,
        worker=worker,
        worker_count=worker_count,
        stream_logs=stream_logs,
    )
    if docker is None:
        from sparktf.cloud.on_spark import run_on_spark

        result = run_on_spark(request)
    else:
        from sparktf.cloud.vertex.options import GoogleOptions
        from sparktf.cloud.vertex.submit import describe, submit

        result = (describe if dry_run else submit)(request, docker, GoogleOptions(**google))
    if entry.is_calling_script and not dry_run:
        sys.exit(0)  # the rest of the script is the job's to run
    return result


def _checked_docker_config(given: Any, google: dict[str, Any]) -> DockerConfig | None:
    if given == "auto":
        return DockerConfig()
    if not isinstance(given, DockerConfig | None):
        raise SparkTFError(f"docker_config must be a DockerConfig or None, not {given!r}.")
    used = [name for name, value in google.items() if value]
    if given is None and used:
        raise SparkTFError(
            f"Only Vertex AI takes {', '.join(used)}, and without docker_config the job runs on "
            "Spark. Pass a DockerConfig, or leave them out."
        )
    return given
