import json
import socket
from datetime import date
from importlib import metadata

import pytest

from sparktf import SparkTFError, cloud
from sparktf.cloud import COMMON_MACHINE_CONFIGS, DockerConfig, MachineConfig
from sparktf.cloud.vertex.machine_types import _LAST_DAYS, machine_spec
from sparktf.cloud.vertex.replica import with_chief
from tests.support.projects import write_files

NAME = 'a"b\nRUN $(x).py'


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    def run(requirements="six", **options):
        write_files(tmp_path, {NAME: "", "needs.txt": requirements})
        options = {"docker_config": DockerConfig(), "project": "lab"} | options
        return cloud.run(tmp_path / NAME, tmp_path / "needs.txt", dry_run=True, **options)

    monkeypatch.setitem(_LAST_DAYS, "T4", date.max)
    monkeypatch.delattr(socket, "socket")
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    monkeypatch.delenv("GOOGLE_CLOUD_REGION", raising=False)
    return run


def test_the_dockerfile_and_the_job(dry_run):
    plan = dry_run(
        worker_count=2,
        chief_config=COMMON_MACHINE_CONFIGS["CPU"],
        worker_config=COMMON_MACHINE_CONFIGS["V100_4X"],
        entry_point_args=["--name", '"\nRUN y'],
        job_labels={"team": "vision"},
        output_dir="gs://runs/1",
        region="europe-west4",
    )

    lines = plan["dockerfile"].splitlines()
    assert lines[0].endswith("-gpu")
    assert f"keras=={metadata.version('keras')}" in lines[1]
    assert [line.split()[:2] for line in lines[2:6]] == [
        ["COPY", "requirements.txt"],
        ["RUN", '["python",'],
        ["COPY", "sparktf"],
        ["COPY", "app"],
    ]
    assert "$(x)" not in plan["dockerfile"]
    assert "RUN y" not in plan["dockerfile"]
    assert plan["files"] == [NAME, "needs.txt"]
    assert plan["docker_image"].startswith("europe-west4-docker.pkg.dev/lab/sparktf/train:sparktf-")
    spec = plan["job_spec"]["job_spec"]
    chief, workers = spec["worker_pool_specs"]
    assert (chief["replica_count"], chief["machine_spec"]) == (1, {"machine_type": "n1-standard-4"})
    assert (workers["replica_count"], workers["machine_spec"]["accelerator_count"]) == (2, 4)
    assert workers["container_spec"]["args"] == ["--name", '"\nRUN y']
    assert spec["base_output_directory"] == {"output_uri_prefix": "gs://runs/1"}


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        (MachineConfig(), "n1-standard-8"),
        (MachineConfig(1, 1, "CPU"), "n1-highmem-2"),
        (MachineConfig(16, 14.4, "CPU"), "n1-highcpu-16"),
        (MachineConfig(8, 31, "V100"), "n1-highmem-8"),
        (MachineConfig(8, 30, "L4", 2), "g2-standard-24"),
        (COMMON_MACHINE_CONFIGS["A100_1X"], "a2-highgpu-1g"),
    ],
)
def test_the_smallest_machine_that_fits(machine, expected):
    assert machine_spec(machine)["machine_type"] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chief_config": COMMON_MACHINE_CONFIGS["K80_1X"]}, "retired NVIDIA_TESLA_K80"),
        ({"chief_config": MachineConfig(8, 30, "P100", 1)}, "retired NVIDIA_TESLA_P100"),
        ({"chief_config": MachineConfig(8, 30, "T4", 3)}, r"\[1, 2, 4\]"),
        ({"chief_config": MachineConfig(16, 60, "V100", 1)}, "largest is n1-highmem-8"),
        ({"job_labels": {"Team": "a"}}, "not valid"),
        ({"job_labels": {"team": "a b"}}, "not valid"),
        ({"region": "example.org/"}, "region must be like"),
        ({"output_dir": "/tmp/out"}, "gs://"),
        ({"project": None}, "Give project="),
        ({"tensorboard": "projects/p/locations/us-central1/tensorboards/1"}, "service_account"),
        ({"requirements": "a @ https://me:secret@host.invalid/a.zip"}, "password or token"),
        ({"requirements": "-e ."}, "local path"),
        ({"requirements": "wheels/a-1-py3-none-any.whl"}, "local path"),
    ],
)
def test_bad_options(dry_run, options, message):
    with pytest.raises(SparkTFError, match=message):
        dry_run(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"parent_image": "python\nRUN x"},
        {"image": "--output=x/y"},
        {"image": "no-registry"},
        {"image_build_bucket": "gs://bucket"},
    ],
)
def test_bad_docker_configs(options):
    with pytest.raises(SparkTFError, match=next(iter(options))):
        DockerConfig(**options)


def test_the_t4_is_the_default_until_it_retires(dry_run, monkeypatch, caplog):
    assert "NVIDIA_TESLA_T4" in json.dumps(dry_run()["job_spec"])
    assert "Vertex AI retires NVIDIA_TESLA_T4" in caplog.text
    monkeypatch.setitem(_LAST_DAYS, "T4", date.today())
    assert "NVIDIA_L4" in json.dumps(dry_run()["job_spec"])


def test_a_master_is_called_chief():
    def config(first):
        return {"cluster": {first: ["a:1"], "worker": ["b:1"]}, "task": {"type": first, "index": 0}}

    assert json.loads(with_chief(json.dumps(config("master")))) == config("chief")
