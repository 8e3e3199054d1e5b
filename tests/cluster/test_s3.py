import base64
import sys
import uuid

import pytest
from pyarrow import fs

from sparktf import _store_access
from sparktf.store.failures import NotAllowedError
from sparktf.store.location import Location
from tests.support.downloads import PROGRAMS, jars, spark_submit
from tests.support.s3 import BUCKET, PREFIX, PREFIX_KEYS, SECRET, start_s3, start_sts
from tests.support.servers import run_to_end
from tests.support.sessions import BASE_CONF
from tests.support.store_contract import check_files_are_whole_or_absent, check_store
from tests.support.store_fits import check_fit_resume_and_export


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_s3(tmp_path_factory.mktemp("s3")) as started:
        yield started


ENCRYPTED = {
    "fs.s3a.encryption.algorithm": "SSE-C",
    "fs.s3a.encryption.key": base64.b64encode(bytes(range(32))).decode(),
}


@pytest.mark.parametrize("encryption", [{}, ENCRYPTED], ids=["pyarrow", "boto3"])
@pytest.mark.parametrize("keys", [{}, PREFIX_KEYS], ids=["all rights", "one prefix"])
def test_s3_is_a_store(server, monkeypatch, keys, encryption):
    monkeypatch.setattr(_store_access, "_settings", server[0] | keys | encryption)

    root = Location.parse(f"s3a://{PREFIX}/{uuid.uuid4()}")
    check_store(root)
    check_files_are_whole_or_absent(root, count=10)


def test_objects_are_encrypted_as_hadoops_settings_say(server, monkeypatch):
    monkeypatch.setattr(_store_access, "_settings", server[0] | ENCRYPTED)

    (file := Location.parse(f"s3a://{BUCKET}/encrypted")).write(b"content")

    with pytest.raises(OSError, match="HTTP status 400"):
        server[1].open_input_file(f"{BUCKET}/encrypted").read()
    assert file.read() == b"content"
    file.remove()


def test_keys_assume_their_role(server, monkeypatch):
    file, role = Location.parse(f"s3a://{BUCKET}/outside"), "arn:aws:iam::123456789012:role/all"
    monkeypatch.setattr(_store_access, "_settings", server[0] | PREFIX_KEYS)
    with pytest.raises(NotAllowedError):
        file.write(b"content")

    with start_sts() as (url, assumed):
        provider = "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider"
        settings = {"aws.credentials.provider": provider, "assumed.role.arn": role}
        settings["assumed.role.sts.endpoint"] = url
        more = {f"fs.s3a.{name}": value for name, value in settings.items()}
        monkeypatch.setattr(_store_access, "_settings", server[0] | PREFIX_KEYS | more)
        file.write(b"content")

    assert assumed == [role]


def test_a_fit_resumes_with_rights_on_one_prefix(spark, server, set_conf, monkeypatch, tmp_path):
    monkeypatch.setattr(_store_access, "_settings", {})
    for name, value in (server[0] | PREFIX_KEYS).items():
        set_conf(name, value)
    check_fit_resume_and_export(spark, f"s3a://{PREFIX}", tmp_path)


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
