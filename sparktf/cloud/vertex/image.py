"""The Dockerfile and its build context.

File names and arguments never enter the Dockerfile. Whole directories are copied, the entry
point's name is in program.json, and the arguments are in the job specification.
"""

import json
import re
import shutil
from importlib import metadata
from pathlib import Path

import sparktf
from sparktf.cloud.request import Request
from sparktf.errors import SparkTFError

_PIP = ["python", "-m", "pip", "install", "--no-cache-dir"]
_HOME = "/opt/sparktf"
_SECRET_URL = re.compile(r"://(?!git@)[^/\s@]+@")
_LOCAL_PATH = re.compile(
    r"\s*((-[cef]\s*|--(constraint|editable|find-links)[=\s]\s*)(?![\w+]+://)\S|[./~])"
    r"|.*\bfile:|\s*(?!\w+://)[^\s#-]\S*\.(whl|zip|tar\.gz)\s*$"
)


def dockerfile(request: Request, parent_image: str | None, has_gpu: bool) -> str:
    """Returns the text of the Dockerfile.

    It is ordered from what changes least to what changes most, so that layers are reused.
    """
    if parent_image:
        lines = [f"FROM {parent_image}"]
    else:
        tag = _tensorflow_version() + ("-gpu" if has_gpu else "")
        keras = f"keras=={metadata.version('keras')}"
        lines = [f"FROM docker.io/tensorflow/tensorflow:{tag}", f"RUN {json.dumps([*_PIP, keras])}"]
    if request.requirements is not None:
        _check_requirements(request.requirements)
        lines.append(f"COPY requirements.txt {_HOME}/requirements.txt")
        lines.append(f"RUN {json.dumps([*_PIP, '-r', f'{_HOME}/requirements.txt'])}")
    command = ["python", "-m", "sparktf.cloud.vertex.replica", f"{_HOME}/program.json"]
    lines += [
        f"COPY sparktf {_HOME}/sparktf",
        "COPY app /app",
        f"COPY program.json {_HOME}/program.json",
        f"ENV PYTHONUNBUFFERED=1 KERAS_BACKEND=tensorflow PYTHONPATH={_HOME}"
        + "${PYTHONPATH:+:$PYTHONPATH}",
        "WORKDIR /app",
        f"ENTRYPOINT {json.dumps(command)}",
    ]
    return "\n".join(lines) + "\n"


def write_context(directory: Path, request: Request, dockerfile_text: str) -> None:
    (directory / "Dockerfile").write_text(dockerfile_text)
    (directory / "program.json").write_text(request.program.to_json())
    if request.requirements is not None:
        (directory / "requirements.txt").write_text(request.requirements, encoding="utf-8")
    # The job imports the very sparktf that submitted it, without Spark.
    package = Path(sparktf.__file__).parent
    shutil.copytree(package, directory / "sparktf", ignore=shutil.ignore_patterns("__pycache__"))
    (directory / "app").mkdir()
    for name, source in request.files.items():
        (directory / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, directory / "app" / name)


def _check_requirements(text: str) -> None:
    for line in text.splitlines():
        if _SECRET_URL.search(line):
            raise SparkTFError(
                "requirements_txt has a URL with a password or token, which would stay in the "
                "image. Install that package in a parent_image of your own."
            )
        if _LOCAL_PATH.match(line.partition(" #")[0]) and not line.lstrip().startswith("#"):
            raise SparkTFError(
                f"{line.strip()!r} in requirements_txt names a local path, but requirements are "
                "installed before any of your files are in the image. Use a name or a URL."
            )


def _tensorflow_version() -> str:
    for name in metadata.packages_distributions().get("tensorflow", []):
        return metadata.version(name)
    raise SparkTFError("TensorFlow is not installed here, so give DockerConfig a parent_image.")
