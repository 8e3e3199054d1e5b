import json
import subprocess
import sys
from contextlib import nullcontext

import pytest

from sparktf import SparkTFError, cloud
from sparktf.cloud import bundle, spark_resources
from sparktf.cloud.entry_point import check_replicas_train_together, find_entry_point
from sparktf.cloud.notebook import to_parts
from sparktf.cloud.requirements import read_requirements
from tests.support.projects import notebook, write_files


def run_python(source, directory):
    done = subprocess.run(
        [sys.executable, "-c", source], cwd=directory, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_which_files_go_along(tmp_path):
    kept = ["train.py", "pkg/a b.py", "pkg/keep.log", "config.json", "pkg/.gitignore"]
    left = [".git/HEAD", "env/pyvenv.cfg", "conda/conda-meta/x", "pkg/__pycache__/a.pyc", "a.log"]
    left += ["data/rows", "pkg/local", ".env", ".aws/credentials"]
    project = write_files(tmp_path / "project", dict.fromkeys(kept + left, "{}"))
    special = {
        "pkg/.gitignore": "!keep.log\n/local",
        "innocent.json": json.dumps({"project_id": "p", "type": "service_account"}),
        "deploy": "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA",
    }
    write_files(project, special)
    (project / ".git").rename(tmp_path / ".git")
    write_files(tmp_path, {".gitignore": "*.log\n/project/data/", "outside": ""})
    for link, target in {"out": "../outside", "in": "train.py", "alias": ".env", "up": "."}.items():
        (project / link).symlink_to(target)

    assert sorted(bundle.select_files(project)) == sorted([*kept, "in"])


def test_the_size_limit_names_what_is_large(tmp_path):
    write_files(tmp_path, {"train.py": "", "images/all": ""})
    with open(tmp_path / "images/all", "wb") as file:
        file.truncate(bundle.SIZE_LIMIT + 1)
    with pytest.raises(SparkTFError, match=r"more than 100 MiB, most of it in \['images'"):
        bundle.select_files(tmp_path)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("%matplotlib inline\nx = 1", 1),
        ("%%time\nx = 2", 2),
        ("if True:\n    %time x = 3", 3),
        ("x = (9\n% 5)", 4),
        ("x = '''\n!kept\n%kept'''", "\n!kept\n%kept"),
        ("!pip install -q a \\\n  b c\nlen?\nx = 5", 5),
    ],
)
def test_cells_become_python(cell, value):
    names = {}
    exec(to_parts("n", {1: cell}, has_requirements=True)[0][1], names)
    assert names["x"] == value


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("x = 1\n!wget data", "line 2: '!wget data' needs IPython"),
        ("%%bash\nls -l /", "line 1: '%%bash' needs IPython"),
        ("files = !ls", "line 1: .* needs IPython"),
        ("%pip install a", "line 1: .*requirements_txt"),
        ("def (", "line 1: .* not valid Python"),
    ],
)
def test_cells_are_refused_by_number(tmp_path, cell, message):
    write_files(tmp_path, {"n.ipynb": notebook("# Title", "y = 0", cell)})
    with pytest.raises(SparkTFError, match=f"n.ipynb, cell 3, {message}"):
        cloud.run(tmp_path / "n.ipynb")


def test_what_a_live_shell_sends(tmp_path):
    write_files(tmp_path, {"stale.ipynb": notebook("old = 1")})
    source = """
import os
from IPython import InteractiveShell
os.environ.pop("JPY_SESSION_NAME", None)
shell = InteractiveShell.instance(ipython_dir=".")
find = "from sparktf.cloud.entry_point import *; found = find_entry_point(None, True, False)"
for cell in ["a = 1", "1 / 0", find, "print([name for name, _ in found.program.parts])"]:
    shell.run_cell(cell, store_history=True)
os.environ["JPY_SESSION_NAME"] = "folder/on/server/stale.ipynb"
print(shell.run_cell(find, store_history=True).error_in_exec)
"""
    printed = run_python(source, tmp_path)
    assert "['notebook, cell 1', 'notebook, cell 3']" in printed
    assert "is not in stale.ipynb as last saved" in printed


@pytest.mark.parametrize(
    ("source", "auto", "chosen"),
    [
        ("# MirroredStrategy()", True, True),
        ("s = tf.distribute.experimental.MultiWorkerMirroredStrategy()", True, False),
        ("s = MirroredStrategy()", True, False),
        ("s = TPUStrategy(tpu) if tpu else get_strategy()", True, True),
        ("", False, False),
    ],
)
def test_auto_leaves_a_scripts_own_strategy_alone(tmp_path, source, auto, chosen):
    file = write_files(tmp_path, {"t.py": source}) / "t.py"
    assert find_entry_point(file, auto, False).program.choose_strategy is chosen


@pytest.mark.parametrize(
    ("source", "refused"),
    [
        ("MirroredStrategy()", True),
        ("MultiWorkerMirroredStrategy() if many else MirroredStrategy()", False),
        ("", False),
    ],
)
def test_workers_that_would_train_alone_are_refused(tmp_path, source, refused):
    entry = find_entry_point(write_files(tmp_path, {"t.py": source}) / "t.py", True, False)
    with pytest.raises(SparkTFError, match="would train alone") if refused else nullcontext():
        check_replicas_train_together(entry)


def test_an_option_that_docker_config_lacks_is_named():
    with pytest.raises(SparkTFError, match="DockerConfig has no option cache_from"):
        cloud.DockerConfig(cache_from="registry/earlier")


def test_auto_mirrors_over_several_gpus(monkeypatch):
    import tensorflow as tf

    from sparktf.cloud.program import _fitting_strategy

    monkeypatch.delenv("TF_CONFIG", raising=False)
    tf.config.list_logical_devices()
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["first", "second"])
    assert isinstance(_fitting_strategy(), tf.distribute.MirroredStrategy)


def test_requirements_include_each_other(tmp_path):
    write_files(tmp_path, {"a": "one\n-r more/b # why", "more/b": "two", "loop": "-r loop"})
    assert read_requirements(tmp_path / "a") == "one\ntwo\n"
    with pytest.raises(SparkTFError, match="includes itself"):
        read_requirements(tmp_path / "loop")


def test_machines_as_spark_requests():
    assert spark_resources.requested_conf(cloud.COMMON_MACHINE_CONFIGS["T4_4X"], 3) == {
        "spark.dynamicAllocation.enabled": "false",
        "spark.executor.instances": "3",
        "spark.executor.cores": "16",
        "spark.task.cpus": "16",
        "spark.cores.max": "48",
        "spark.executor.memoryOverhead": "61440m",
        "spark.executor.resource.gpu.amount": "4",
        "spark.task.resource.gpu.amount": "4",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entry_point": "train.sh"}, r"\.py or \.ipynb"),
        ({"entry_point": "absent.py"}, "does not exist"),
        ({"requirements_txt": "absent.txt"}, "Cannot read requirements_txt"),
        ({"worker_count": -1}, "at least 0"),
        ({"distribution_strategy": "mirrored"}, "'auto', or None"),
        ({"chief_config": "CPU"}, "COMMON_MACHINE_CONFIGS"),
        ({"chief_config": cloud.COMMON_MACHINE_CONFIGS["TPU"]}, "TPU"),
        ({"entry_point_args": [1]}, "list of strings"),
        ({"job_labels": {"a": "b"}, "dry_run": True}, "Only Vertex AI takes job_labels, dry_run"),
        ({"docker_base_image": "x"}, "no option docker_base_image"),
    ],
)
def test_bad_options(tmp_path, options, message):
    file = write_files(tmp_path, {"t.py": ""}) / "t.py"
    with pytest.raises(SparkTFError, match=message):
        cloud.run(**{"entry_point": file} | options)


@pytest.mark.parametrize(
    "arguments", [(0,), (1, -1), (1, 1, "H9"), (1, 1, "CPU", 2), (1, 1, "T4", 0)]
)
def test_bad_machines(arguments):
    with pytest.raises(SparkTFError):
        cloud.MachineConfig(*arguments)


def test_importing_the_front_needs_no_other_package(tmp_path):
    source = "import sys, sparktf.cloud.vertex.replica; print(*sys.modules)"
    loaded = set(run_python(source, tmp_path).split())
    assert not loaded & {"tensorflow", "pyspark", "pyarrow", "pathspec", "cloudpickle"}
