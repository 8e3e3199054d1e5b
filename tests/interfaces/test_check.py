"""`python -m sparktf.check` and `check_cluster`."""

import re
import subprocess
import sys

import keras
import pytest

from sparktf import SparkTFError, check_cluster
from sparktf.check.report import Report
from tests.support.sessions import BASE_CONF


def test_a_good_cluster_is_ready(spark, capsys, tmp_path):
    assert check_cluster(spark, store=tmp_path) is True
    printed = capsys.readouterr().out
    for expected in [
        f"Keras {keras.__version__}",
        f"{spark.version}, master local[3]",
        f"{tmp_path}, which the driver can write",
        "can write the store, and has the driver's versions",
        "Slots      3",
        "two workers gave the model of Keras in one process",
        "gave the predictions of Keras",
        "This cluster is ready.",
    ]:
        assert expected in printed
    assert not list(tmp_path.iterdir())


def test_a_store_that_cannot_be_used_ends_the_check(spark, capsys, tmp_path):
    (tmp_path / "file").touch()
    assert check_cluster(spark, store=tmp_path / "file/store", timeout=1) is False
    assert check_cluster(spark, store="s3a://me:hunter/22@bucket/store") is False
    printed = capsys.readouterr().out
    assert re.search(r"(?s)What to change:\n1\. .*file/store.*\n1\. .*holds credentials", printed)
    assert "hunter" not in printed
    assert "Fit" not in printed
    with pytest.raises(SparkTFError, match="needs a SparkSession"):
        check_cluster(spark.range(1))


def test_the_command_says_what_to_change_and_still_tries_one_worker(tmp_path):
    conf = BASE_CONF | {"spark.authenticate": "true", "spark.authenticate.secret": "hunter22"}
    command = [sys.executable, "-m", "sparktf.check", "--master=local[2]", "--store=hunter22"]
    command += [f"--conf={name}={value}" for name, value in conf.items()]
    command += ["--conf=spark.hadoop.fs.s3a.secret.key=hunter22"]
    command += ["--conf=spark.task.cpus=2"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)

    assert done.returncode == 1, done.stderr
    assert "one worker gave the model of Keras" in done.stdout, done.stdout
    assert re.search(r"1\. .*needs 2 task slots at once, and Spark has 1", done.stdout)
    assert "hunter22" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "sc://host:15002/;use_ssl=true;token=hunter22",
        "https://host/blob?sv=1&sig=hunter22",
        "k8s://https://me:hunter22@host",
        "the key from-the-hunter-conf is wrong",
        "from-the-hunter-environment is wrong",
    ],
)
def test_no_secret_is_printed(monkeypatch, capsys, text):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-the-hunter-environment")
    report = Report({"fs.azure.account.key.lake": "from-the-hunter-conf"})
    report.line("Topic", text)
    with report.trying("Topic"):
        raise OSError(text)
    report.finish()
    printed = capsys.readouterr().out
    assert "hunter" not in printed
    assert printed.count("***") >= 2
