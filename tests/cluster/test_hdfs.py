import os
import subprocess
import sys

import pytest

from sparktf.store.hdfs import owner_by_shell
from sparktf.store.location import Location
from tests.support.downloads import SPARK_HOME
from tests.support.hadoop import USER, java_home
from tests.support.store_contract import check_store


def run_as_user(hadoop, path, prologue="", **variables):
    """Writes a file in a new process, which opens HDFS afresh."""
    script = f"""{prologue}
import logging, sys
from sparktf.store.location import Location
logging.basicConfig(level="INFO")
Location.parse(sys.argv[1]).write(b"content")
"""
    return subprocess.run(
        [sys.executable, "-c", script, hadoop.uri + path],
        env={**os.environ, **hadoop.environment, **variables},
        capture_output=True,
        text=True,
        timeout=100,
    )


def test_hdfs_is_a_store(hadoop):
    check_store(Location.parse(f"{hadoop.uri}/contract"))


def test_both_clients_tell_the_owner_of_a_directory(hadoop, monkeypatch):
    hadoop.files.mkdirs("/owned [1] *")
    hadoop.files.set_owner("/owned [1] *", USER)
    monkeypatch.setenv("JAVA_HOME", str(java_home()))
    monkeypatch.setenv("CLASSPATH", f"{SPARK_HOME}/jars/*")
    monkeypatch.setenv("HADOOP_CONF_DIR", hadoop.environment["HADOOP_CONF_DIR"])
    uri = f"{hadoop.uri}/owned [1] *"

    assert Location.parse(uri).owner() == owner_by_shell(uri, {"dfs.replication": "1"}) == USER


def test_a_libhdfs_that_does_not_load_is_passed_over(hadoop, tmp_path):
    (tmp_path / "libhdfs.so").write_text("built for another system")

    result = run_as_user(hadoop, f"/user/{USER}/fallback", ARROW_LIBHDFS_DIR=str(tmp_path))

    assert "libhdfs does not work" in result.stderr
    assert hadoop.files.read(f"/user/{USER}/fallback").read() == b"content"


@pytest.mark.parametrize(
    ("prologue", "cause"),
    [("", "Permission denied"), ("import sys; sys.modules['hdfs_native'] = None", "`yarn` extra")],
)
def test_a_failure_names_its_cause_in_one_line(hadoop, prologue, cause):
    last_line = run_as_user(hadoop, "/forbidden", prologue).stderr.splitlines()[-1]

    assert "sparktf.store.failures." in last_line
    assert cause in last_line
    assert "at org.apache" not in last_line
