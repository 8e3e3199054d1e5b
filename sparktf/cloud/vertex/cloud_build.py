"""Builds and pushes an image with Cloud Build."""

import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparktf.cloud.vertex.clients import REPEATABLE, Clients, calling_google
from sparktf.errors import SparkTFError

POLL_SECONDS = 5.0
_UNDER_WAY = ("STATUS_UNKNOWN", "PENDING", "QUEUED", "WORKING")


def build_and_push(clients: Clients, context: Path, image: str, bucket: str, job_id: str) -> str:
    """Builds and pushes the image, and returns the digest that the registry knows it by."""
    source = clients.storage.bucket(bucket).blob(f"sparktf/{job_id}.tar.gz")
    with tempfile.TemporaryFile() as file, calling_google(f"upload the source to gs://{bucket}"):
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            for path in context.iterdir():
                archive.add(path, path.name)
        source.upload_from_file(file, size=file.tell(), rewind=True, if_generation_match=0)
    steps = [{"name": "gcr.io/cloud-builders/docker", "args": ["build", "--tag", image, "."]}]
    specification = {
        "source": {"storage_source": {"bucket": bucket, "object_": source.name}},
        "steps": steps,
        "images": [image],
        "timeout": {"seconds": 3600},
    }
    try:
        with calling_google("build the image with Cloud Build"):
            started = clients.builds.create_build(project_id=clients.project, build=specification)
            build = _wait(clients, started.metadata.build.id)
    finally:
        with suppress(SparkTFError), calling_google("remove the source"):
            source.delete()
    if build.status.name != "SUCCESS":
        reason = build.failure_info.detail or build.status_detail
        raise SparkTFError(
            f"Cloud Build ended with {build.status.name}: {reason}\nIts log: {build.log_url}"
        )
    return build.results.images[0].digest


def _wait(clients: Clients, build_id: str) -> Any:
    # The build is polled in place of its operation, whose error lacks the log's address.
    name = {"project_id": clients.project, "id": build_id}
    try:
        while (build := clients.builds.get_build(**name, **REPEATABLE)).status.name in _UNDER_WAY:
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        clients.builds.cancel_build(**name)
        raise
    return build
