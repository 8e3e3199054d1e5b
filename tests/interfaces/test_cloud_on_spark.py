import importlib.util
import json
import re
import runpy
from importlib import metadata
from pathlib import Path

import pytest

from sparktf import SparkTFError, cloud
from tests.support.projects import notebook, write_files, write_wheel

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = cloud.MachineConfig(1, 1, "CPU")


def test_a_notebook_file_with_its_directory_and_requirements(spark, tmp_path, capsys):
    cells = notebook(
        "# Title",
        "%matplotlib inline\n%pip install only_for_the_job\n%env GREETING=it's me",
        "import json, os, sys, keras, numpy, helper, only_for_the_job, sklearn, sparktf.cloud",
        """
        %%time
        keras.backend.clear_session()
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(numpy.ones((8, 2)), numpy.ones(8), batch_size=4, verbose=0)
        """,
        """
        task = json.loads(os.environ["TF_CONFIG"])["task"]
        seen = {
            "run": [sparktf.cloud.remote(), sparktf.cloud.run(unknown_here=1)],
            "values": [helper.VALUE, only_for_the_job.VALUE, sklearn.VALUE, os.environ["GREETING"]],
            "files": sorted(set(os.listdir()) & {"helper.py", "big.bin", ".git"}),
            "replicas": model.distribute_strategy.num_replicas_in_sync,
            "weights": model.get_weights()[0].tolist(),
        }
        json.dump(seen, open(f"{sys.argv[1]}/{task['type']}-{task['index']}", "w"))
        display("finished")
        """,
    )
    files = {
        "train.ipynb": cells,
        "helper.py": "VALUE = 1",
        ".gitignore": "*.bin",
        "big.bin": "",
        ".git/HEAD": "",
        "requirements.txt": "--no-index\n-f wheels\ntensorflow\nonly_for_the_job\nscikit_learn==99",
    }
    project = write_files(tmp_path / "project", files)
    write_wheel(project / "wheels", "only_for_the_job", "1", "VALUE = 2")
    write_wheel(project / "wheels", "scikit_learn", "99", "VALUE = 3", package="sklearn")
    installed = metadata.version("scikit-learn")

    result = cloud.run(
        project / "train.ipynb",
        requirements_txt=project / "requirements.txt",
        chief_config=SMALL,
        worker_count=1,
        entry_point_args=[str(tmp_path)],
        stream_logs=True,
    )

    chief, worker = (json.loads((tmp_path / name).read_text()) for name in ("chief-0", "worker-0"))
    assert chief == worker
    assert chief["run"] == [True, None]
    assert chief["values"] == [1, 2, 3, "it's me"]
    assert (chief["files"], chief["replicas"]) == (["helper.py"], 2)
    assert "[rank 1] finished" in capsys.readouterr().err
    assert result["job_id"].startswith("sparktf-")
    assert not cloud.remote()
    assert importlib.util.find_spec("only_for_the_job") is None
    assert metadata.version("scikit-learn") == installed


def test_a_script_file_on_one_device_and_its_error(spark, tmp_path):
    source = """
        import keras, numpy, os
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(numpy.ones((8, 2)), numpy.ones(8), verbose=0)
        raise RuntimeError(type(model.distribute_strategy).__name__, "TF_CONFIG" in os.environ)
    """
    with pytest.raises(
        SparkTFError, match=r"RuntimeError: \('OneDeviceStrategy', False\)"
    ) as caught:
        cloud.run(write_files(tmp_path, {"train.py": source}) / "train.py")
    assert 'File "train.py", line 6' in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chief_config": cloud.MachineConfig(2, 1, "CPU")}, "2 CPU cores.*spark.task.cpus=2"),
        ({"chief_config": cloud.MachineConfig(1, 1e6, "CPU")}, "GB of memory"),
        ({"chief_config": cloud.MachineConfig(1, 1, "T4")}, r"1 GPUs \(it has 0\)"),
        ({"worker_count": 3}, "needs 4 task slots.*worker_count plus the chief"),
        (
            {"worker_count": 1, "chief_config": SMALL, "worker_config": cloud.MachineConfig()},
            "one size",
        ),
    ],
)
def test_machines_that_spark_cannot_give(spark, tmp_path, options, message):
    with pytest.raises(SparkTFError, match=message):
        cloud.run(write_files(tmp_path, {"train.py": ""}) / "train.py", **options)


def test_a_requirement_that_cannot_be_installed(spark, tmp_path):
    write_files(tmp_path, {"train.py": "", "needs.txt": "--no-index\nnot_there"})
    with pytest.raises(SparkTFError, match=r"(?s)pip could not install.*not_there"):
        cloud.run(tmp_path / "train.py", requirements_txt=tmp_path / "needs.txt")


def test_the_example_sends_itself_and_does_not_train_here(spark, capsys):
    with pytest.raises(SystemExit) as ending:
        runpy.run_path(str(EXAMPLES / "cloud/digits.py"), run_name="__main__")

    printed = capsys.readouterr()
    accuracies = re.findall(r"\[rank \d\] Test accuracy: (\S+) on 2 replicas", printed.err)
    assert ending.value.code == 0
    assert len(accuracies) == 2
    assert float(accuracies[0]) > 0.8
    assert "accuracy" not in printed.out
