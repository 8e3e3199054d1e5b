"""The Spark back end. The chief is rank 0."""

import tarfile
from functools import partial
from typing import IO, Any

from pyspark.sql import SparkSession

from sparktf._spark import compat, sessions
from sparktf.cloud import spark_resources
from sparktf.cloud.configs import MachineConfig
from sparktf.cloud.request import Request
from sparktf.cloud.spark_job import ReplicaJob
from sparktf.cluster import preflight, security
from sparktf.cluster.launcher import launch
from sparktf.cluster.output import show_output
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.errors import SparkTFError
from sparktf.scripts.jobs import PRELOAD
from sparktf.store.locating import resolve_store
from sparktf.store.sealed import SealedFile
from sparktf.store.workspace import open_workspace


def run_on_spark(request: Request) -> dict[str, Any]:
    """Runs the job in Spark's tasks.

    It returns when the job has ended, because Spark's tasks do not outlive their driver.
    """
    if request.chief and request.worker and request.chief != request.worker:
        raise SparkTFError(
            "On Spark all replicas are tasks of one stage, so they have one size. Give "
            "chief_config and worker_config the same value, or leave one at 'auto'."
        )
    machine = request.chief or request.worker
    running = sessions.running()
    spark = running or sessions.start(
        spark_resources.requested_conf(machine, request.worker_count + 1)
    )
    try:
        _launch(spark, request, machine)
    finally:
        if running is None:
            sessions.stop(spark)
    return {"job_id": request.job_id, "docker_image": None}


def _launch(spark: SparkSession, request: Request, machine: MachineConfig | None) -> None:
    count = request.worker_count + 1
    if machine is not None:
        spark_resources.check_slots(spark, machine, count)
        gpus = machine.accelerator_count
    else:
        gpus = 0 if compat.has_fixed_size(spark) else spark_resources.task_gpus(spark)
    resources = Resources(count, use_gpu=gpus > 0, gpus_per_worker=gpus)
    resources = security.with_transport(spark, resources)
    try:
        preflight.check_cluster(spark, resources)
    except SparkTFError as error:
        raise SparkTFError(f"{error} (num_workers is worker_count plus the chief.)") from None
    # Requirements may bring other versions of what a warm process has imported.
    warm = WarmPlan.of(spark, resources, PRELOAD) if request.requirements is None else None
    with open_workspace(resolve_store(spark, None)) as workspace:
        archive = SealedFile.write_with(
            workspace.directory / "app.tar", partial(_write_archive, request)
        )
        job = ReplicaJob(request.program, archive, request.requirements, request.arguments)
        show = partial(show_output, verbose=request.stream_logs)
        description = f"{request.job_id}: {request.program.name}"
        launch(spark, workspace, job, resources, show, description, warm)


def _write_archive(request: Request, file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w|", dereference=True) as archive:
        for name, path in request.files.items():
            archive.add(path, name)
