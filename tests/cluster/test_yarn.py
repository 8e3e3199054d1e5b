"""Applications of a user who is not the cluster's own account, with conf/yarn.properties."""

import json
import subprocess
import sys

import pytest

from tests.support import strangers
from tests.support.downloads import PROGRAMS, ROOT, spark_submit
from tests.support.environments import thin_environment
from tests.support.hadoop import USER

pytestmark = pytest.mark.timeout(900)
HOME = f"/user/{USER}"
OPTIONS = ["--properties-file", ROOT / "conf/yarn.properties"]
OPTIONS += ["--py-files", PROGRAMS / "shipped_layers.py"]


def names(hadoop, directory):
    return {each.path.rpartition("/")[2] for each in hadoop.files.list_status(directory)}


def assert_saved_and_cleared(hadoop, name):
    stage = max(names(hadoop, f"{HOME}/{name}/stages"))
    assert "saved_model" in names(hadoop, f"{HOME}/{name}/stages/{stage}/network")
    assert names(hadoop, f"{HOME}/.sparktf") == set()


@pytest.fixture(scope="module", params=["thin", pytest.param("whole", marks=pytest.mark.full)])
def python(request, tmp_path_factory):
    """That of the environment to pack. The thin one borrows the gigabytes of the whole one."""
    if request.param == "whole":
        return sys.executable
    thin_environment(home := tmp_path_factory.mktemp("thin"))
    return home / "bin/python"


@pytest.mark.full
def test_client_mode_with_the_environment_on_every_node(hadoop):
    hadoop.submit(*OPTIONS, PROGRAMS / "pipeline.py", "client", sys.prefix)

    assert_saved_and_cleared(hadoop, "client")


def test_a_secured_application_grows_from_no_executors_and_outlives_one(hadoop, tmp_path):
    conf = ["authenticate=true", "network.crypto.enabled=true", f"executorEnv.PYTHONPATH={ROOT}"]
    conf += ["sparktf.sharedMemory=false"]  # both nodes are this machine
    conf += ["dynamicAllocation.enabled=true", "executor.instances=0"]
    conf += [f"executorEnv.{strangers.MARK}={tmp_path}"]
    options = [*OPTIONS, *(f"--conf=spark.{each}" for each in conf)]
    submit = spark_submit(hadoop.spark_conf, *options, PROGRAMS / "secured_on_yarn.py", tmp_path)

    with strangers.calling(tmp_path, strangers.on_this_host()) as answers:
        hadoop.run("env", f"PYTHONPATH={ROOT}", *submit)

    assert (tmp_path / "killed").exists()
    assert answers["turned away"] and not answers["served"]


def test_cluster_mode_with_a_packed_environment(hadoop, python, tmp_path):
    archive = tmp_path / "environment.tar"
    subprocess.run([python, "-m", "sparktf.pack", archive], check=True)
    packed = ["--deploy-mode=cluster", f"--archives={archive}#environment"]
    packed += ["--conf=spark.pyspark.python=./environment/bin/python"]

    hadoop.submit(*OPTIONS, *packed, PROGRAMS / "pipeline.py", "cluster", "/environment")

    archive.unlink()
    assert_saved_and_cleared(hadoop, "cluster")
    hadoop.files.delete(f"{HOME}/cluster", recursive=True)


@pytest.mark.full
def test_orca_ships_its_environment_and_saves_on_hdfs(hadoop, python):
    hadoop.run(python, PROGRAMS / "orca_on_yarn.py", json.dumps(hadoop.spark_conf))

    assert names(hadoop, f"{HOME}/orca") == {"saved_model", "model.h5", "model.keras"}
    assert names(hadoop, f"{HOME}/.sparktf") == set()
    hadoop.files.delete(f"{HOME}/orca", recursive=True)
