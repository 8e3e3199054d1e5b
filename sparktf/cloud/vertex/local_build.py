"""Builds and pushes an image with Docker, Podman or Buildah."""

import logging
import re
import shutil
import subprocess
from collections import deque
from pathlib import Path

from sparktf.errors import SparkTFError

_LOG = logging.getLogger("sparktf")


def find_builder() -> str:
    """Returns the first build tool that works. A Docker client often has no daemon behind it."""
    for tool in filter(shutil.which, ("docker", "podman", "buildah")):
        try:
            subprocess.run([tool, "info"], capture_output=True, check=True, timeout=30)
            return tool
        except subprocess.SubprocessError as error:
            _LOG.info("Not building with %s: %s", tool, error)
    raise SparkTFError(
        "None of Docker, Podman and Buildah works here. Start or install one, or give DockerConfig "
        "an image_build_bucket to build with Cloud Build."
    )


def build_and_push(tool: str, context: Path, image: str) -> str:
    """Builds and pushes the image, and returns the digest that the registry knows it by."""
    # Vertex AI's machines are x86-64, whatever this one is.
    build = [tool, "build", "--platform", "linux/amd64", "--tag", image]
    _run([*build, *([] if tool == "docker" else ["--layers"]), str(context)])
    advice = "Check that the repository exists and that you are logged in to its registry."
    if tool == "docker":
        digests = re.findall(r"digest: (sha256:\w{64})", _run([tool, "push", image], advice))
        if not digests:
            raise SparkTFError(f"`docker push` reported no digest for {image}. {advice}")
        return digests[-1]
    _run([tool, "push", "--digestfile", str(context / "digest"), image], advice)
    return (context / "digest").read_text().strip()


def _run(command: list[str], advice: str = "") -> str:
    last: deque[str] = deque(maxlen=30)
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            _LOG.info("%s", line.rstrip())
            last.append(line)
    if process.returncode:
        raise SparkTFError(f"`{command[0]} {command[1]}` failed. {advice}\n{''.join(last)}")
    return "".join(last)
