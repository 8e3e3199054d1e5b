import sys

import pytest
from pyarrow import fs

from sparktf import _store_access
from sparktf.store.failures import NotAllowedError
from sparktf.store.location import Location
from tests.support.downloads import PROGRAMS, jars, spark_submit
from tests.support.s3 import BUCKET, SECRET, start_s3
from tests.support.servers import run_to_end
from tests.support.sessions import BASE_CONF
from tests.support.store_contract import check_store


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_s3(tmp_path_factory.mktemp("s3")) as started:
        yield started


def test_s3_is_a_store(server, monkeypatch):
    monkeypatch.setattr(_store_access, "_settings", server[0])

    check_store(Location.parse(f"s3a://{BUCKET}/contract"))


def test_a_wrong_secret_is_not_repeated(server, monkeypatch):
    settings = server[0] | {"fs.s3a.secret.key": "a-wrong-secret"}
    monkeypatch.setattr(_store_access, "_settings", settings)

    with pytest.raises(NotAllowedError, match=f"Cannot write s3a://{BUCKET}/file") as raised:
        Location.parse(f"s3a://{BUCKET}/file").write(b"content")

    assert "a-wrong-secret" not in str(raised.value)


def test_a_pipeline_trains_and_is_saved_without_a_trace_of_the_secret(server, tmp_path):
    settings, client = server
    conf = BASE_CONF | {f"spark.hadoop.{name}": value for name, value in settings.items()}
    conf |= {"spark.sparktf.store": f"s3a://{BUCKET}/store", "spark.master": "local[2]"}
    conf |= {"spark.driver.extraClassPath": f"{jars('s3')}/*"}
    arguments = [PROGRAMS / "pipeline.py", f"s3a://{BUCKET}/saved", sys.prefix]

    printed = run_to_end(spark_submit(conf, *arguments), tmp_path / "driver.log")

    listed = client.get_file_info(fs.FileSelector(BUCKET, recursive=True))
    files = [each.path for each in listed if each.is_file]
    assert [name for name in files if name.endswith("network/saved_model/saved_model.pb")]
    assert not [name for name in files if name.startswith(f"{BUCKET}/store/")]
    assert not [name for name in files if SECRET.encode() in client.open_input_file(name).read()]
    assert SECRET not in printed
