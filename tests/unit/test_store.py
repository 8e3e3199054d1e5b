"""Paths in Spark's spelling. tests/cluster has the stores that need a server."""

import errno
import pickle
from pathlib import Path

import fsspec
import pytest

from sparktf import KerasEstimator, SparkTFError, _store_access
from sparktf.cluster.keys import Key
from sparktf.engine.runs import open_run
from sparktf.store import filesystems
from sparktf.store.failures import StoreError
from sparktf.store.locating import locate, spark_spelling
from sparktf.store.location import Location, _open
from sparktf.store.workspace import open_workspace
from sparktf.training import outbox
from sparktf.training.plans import FileTarget
from tests.support.store_contract import check_files_are_whole_or_absent, check_store

ACCOUNT = "account.dfs.core.windows.net"


@pytest.fixture(autouse=True)
def nothing_remembered():
    yield
    _store_access.adopt({})
    _open.cache_clear()


@pytest.mark.parametrize(
    ("text", "root", "path"),
    [
        ("/a/b/", "", "/a/b"),
        ("file:/a b", "", "/a b"),
        ("file:///a%20b", "", "/a%20b"),
        ("/Volumes/c/s/v", "", "/Volumes/c/s/v"),
        ("dbfs:/Volumes/c/s/v", "", "/Volumes/c/s/v"),
        ("dbfs:/x", "dbfs://", "/x"),
        ("hdfs://host:8020/user/a@b", "hdfs://host:8020", "/user/a@b"),
        ("S3A://bucket", "s3a://bucket", "/"),
        ("gs://bucket/x", "gs://bucket", "/x"),
        (f"abfss://box@{ACCOUNT}/t=1:2@3", f"abfss://box@{ACCOUNT}", "/t=1:2@3"),
    ],
)
def test_spellings(text, root, path):
    assert Location.parse(text) == Location(root, path)


def test_a_directory_is_a_store(tmp_path):
    check_store(Location.parse(str(tmp_path)))
    check_files_are_whole_or_absent(Location.parse(str(tmp_path / "busy")))


def test_dbfs_is_reached_through_its_mount(tmp_path, monkeypatch):
    monkeypatch.setattr(filesystems, "DBFS_MOUNT", str(tmp_path / "dbfs"))
    with pytest.raises(StoreError, match=r"DBFS is not mounted.*/Volumes"):
        Location.parse("dbfs:/x").make_directory()

    (tmp_path / "dbfs").mkdir()
    check_store(Location.parse("dbfs:/x"))
    Location.parse("dbfs:/x/file").write(b"content")
    assert (tmp_path / "dbfs/x/file").read_bytes() == b"content"


def test_spark_gets_its_own_spelling_of_dbfs_on_databricks_only(monkeypatch):
    assert spark_spelling("/dbfs/x") == "/dbfs/x"
    monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "16.4")
    assert spark_spelling("/dbfs/x") == "dbfs:/x"
    assert spark_spelling("/Volumes/c/s/v") == "/Volumes/c/s/v"


def test_other_schemes_go_through_fsspec():
    Location.parse("memory://place/file").write(b"content")
    assert fsspec.filesystem("memory").cat("/place/file") == b"content"

    with pytest.raises(StoreError, match=r"cannot open nosuch://place/x: .*nosuch.*mounted"):
        Location.parse("nosuch://place/x").exists()


@pytest.mark.parametrize(
    "uri",
    ["s3a://id:hush@bucket/x", "s3a://id:hu/sh+hush@bucket/x", f"abfss://b@{ACCOUNT}/x?sig=hush"],
)
def test_a_uri_with_credentials_is_refused_without_showing_them(uri):
    for use in [locate, spark_spelling, lambda uri: KerasEstimator(store=uri)]:
        with pytest.raises(SparkTFError, match="/x holds credentials") as refusal:
            use(uri)
        assert "hush" not in str(refusal.value)


def test_secrets_stay_out_of_errors_and_pickles(tmp_path):
    _store_access.adopt({"fs.s3a.secret.key": "hush-hush"})
    location = Location.parse(str(tmp_path / "file"))

    def fail(file):
        raise OSError("the server says hush-hush")

    with pytest.raises(StoreError, match=r"the server says \*\*\*\."):
        location.with_patience(0).write_with(fail)

    assert b"hush" not in pickle.dumps(Location.parse("s3a://bucket/x"))


def test_only_sparktfs_own_files_are_removed(tmp_path):
    others = ["notes.txt", "sparktf-job-mine/lease", f"sparktf-job-{'0' * 32}/no-lease", "x/owner"]
    for name in others:
        (tmp_path / "store" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "store" / name).write_text("a user's")
    store = Location.parse(str(tmp_path / "store"))

    with open_workspace(store) as first:
        with open_workspace(store) as second:
            assert first.directory != second.directory
        assert first.directory.exists()
        with pytest.raises(SparkTFError, match=r"run_id '\.\./x'"), open_run(first, "../x", True):
            pass

    left = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {tmp_path / "store" / name for name in others}


def test_tensorboard_files_arrive_on_a_mount_that_refuses_to_append(tmp_path, monkeypatch):
    def refusing(path, mode="r", *arguments, opened=Path.open, **options):
        if "a" in mode:
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        return opened(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", refusing)
    waiting, logs = Location.parse(f"{tmp_path}/outbox"), Location.parse(f"{tmp_path}/logs")
    waiting.make_directory()
    key = Key.new()
    sender = outbox.Outbox(waiting, tmp_path / "worker", key)

    for content in [b"one", b"one two"]:
        (sender.folder(0) / "events.out.tfevents.1").write_bytes(content)
        sender.send(everything=True)
        outbox.Delivery({0: FileTarget(logs, "")}, key, trusts_unsigned=False).empty(waiting)
        assert (logs / "events.out.tfevents.1").read() == content
