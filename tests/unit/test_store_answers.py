"""What is taken from a store's answers: whether a file is absent, and a directory abandoned."""

import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from pyarrow import fs

from sparktf import SparkTFError
from sparktf.engine.runs import open_run
from sparktf.store import hdfs, locating
from sparktf.store.failures import StoreError
from sparktf.store.files import Files
from sparktf.store.location import Location
from sparktf.store.workspace import open_workspace


def test_a_mount_that_is_away_is_waited_for_once_it_has_worked(tmp_path):
    mount, away = tmp_path / "mount", tmp_path / "away"

    def come_back():
        mount.unlink()
        away.rename(mount)

    with open_workspace(Location.parse(str(mount / "store"))) as job:
        (job.directory / "rows").write(b"content")
        for call, expected in [
            ((job.directory / "rows").exists, True),
            (lambda: len(job.directory.children()), 2),
            ((job.directory / "rows").read, b"content"),
        ]:
            mount.rename(away)
            mount.touch()
            threading.Timer(0.2, come_back).start()
            assert call() == expected
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="Not a directory"):
        Location.parse(str(tmp_path / "file/store")).make_directory()


def test_hdfs_native_takes_over_when_the_tokens_of_libhdfs_fail(tmp_path, monkeypatch):
    """In libhdfs's place is a file system to which, as then, even the root is not found."""
    refused = fs.SubTreeFileSystem(str(tmp_path / "absent"), fs.LocalFileSystem())
    monkeypatch.setattr(hdfs.fs, "HadoopFileSystem", lambda *given, **named: refused)
    monkeypatch.setattr(hdfs, "_has_libhdfs", lambda: True)
    monkeypatch.setattr(hdfs, "_complete_classpath", lambda: None)
    monkeypatch.setattr(hdfs, "_Native", lambda root, conf: "hdfs-native")
    monkeypatch.setattr(hdfs.util, "find_spec", bool)
    assert isinstance(hdfs.open_hdfs("hdfs://127.0.0.1:1", {}), hdfs._Libhdfs)

    monkeypatch.setattr("sparktf._store_access.tokens", lambda: "newer")

    assert hdfs.open_hdfs("hdfs://127.0.0.1:1", {}) == "hdfs-native"


def test_an_outage_is_not_taken_for_absence_on_libhdfs(tmp_path):
    """The stand-in answers as pyarrow's source says that it does: "not found" to any failure."""
    (tmp_path / "root").mkdir()
    files = object.__new__(hdfs._Libhdfs)
    Files.__init__(files, fs.LocalFileSystem(), str(tmp_path / "root"))
    assert files.info("/checkpoint").type == fs.FileType.NotFound and files.names("/run") == []
    (tmp_path / "root").rmdir()
    for call in (files.info, files.names):
        with pytest.raises(OSError, match="does not answer"):
            call("/run")


def test_removing_what_is_absent_is_no_failure_on_libhdfs(tmp_path):
    """The real one gives "Input/output error" for that."""
    files = object.__new__(hdfs._Libhdfs)
    Files.__init__(files, fs.LocalFileSystem(), str(tmp_path))
    (tmp_path / "directory").mkdir()
    files.remove_file("/absent")
    files.remove_directory("/absent")
    with pytest.raises(OSError, match="directory"):
        files.remove_file("/directory")


def test_a_directory_without_a_lease_is_swept_by_its_age(tmp_path):
    old, recent = (tmp_path / f"sparktf-job-{digit * 32}" for digit in "01")
    for directory in (old, recent):
        (directory / "data").mkdir(parents=True)
        (directory / "data/rows").touch()
    for path in [old, recent, *old.rglob("*"), recent / "data"]:
        os.utime(path, (1, 1))
    with open_workspace(Location.parse(str(tmp_path))):
        assert (old.exists(), recent.exists()) == (False, True)


def test_of_two_fits_that_claim_the_run_of_a_dead_driver_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKTF_TIME_SCALE", "0.12")
    dead, store = tmp_path / f"sparktf-job-{'0' * 32}", Location.parse(str(tmp_path))
    for directory in (dead, tmp_path / "sparktf-run-r"):
        directory.mkdir()
    (dead / "lease").write_text(json.dumps({"machine": "another", "pid": 1}))
    (tmp_path / "sparktf-run-r/owner").write_text(dead.name)

    def claim(delay):
        time.sleep(delay)
        with open_workspace(store) as own, open_run(own, "r", True):
            time.sleep(2)

    with ThreadPoolExecutor() as pool:
        errors = [each.exception() for each in [pool.submit(claim, x) for x in (0, 0.8)]]
    (refusal,) = filter(None, errors)
    assert "The run 'r' is live" in str(refusal)


def test_the_root_of_dbfs_is_no_default_store(monkeypatch):
    monkeypatch.setattr(locating.compat, "is_local", lambda spark: False)
    monkeypatch.setattr(locating.hadoop, "home_directory", lambda spark: "dbfs:/user/root")
    with pytest.raises(SparkTFError, match=r"no default store on Databricks.*Volume"):
        locating.resolve_store(SimpleNamespace(conf={}), None)
