import sys
import uuid

import pytest
from pyarrow import fs

from sparktf import _store_access
from sparktf.store.failures import NotAllowedError
from sparktf.store.location import Location
from sparktf.store.s3_boto import BotoBucket
from tests.support import overwrites
from tests.support.downloads import PROGRAMS, ROOT, jars, spark_submit
from tests.support.s3 import BUCKET, CUSTOMER_KEY, PREFIX, PREFIX_KEYS, SECRET, start_s3, start_sts
from tests.support.servers import run_to_end
from tests.support.sessions import BASE_CONF
from tests.support.store_contract import check_files_are_whole_or_absent, check_store
from tests.support.store_fits import check_fit_resume_and_export


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_s3(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.mark.parametrize("encryption", [{}, CUSTOMER_KEY], ids=["pyarrow", "boto3"])
@pytest.mark.parametrize("keys", [{}, PREFIX_KEYS], ids=["all rights", "one prefix"])
def test_s3_is_a_store(server, monkeypatch, keys, encryption):
    monkeypatch.setattr(_store_access, "_settings", server[0] | keys | encryption)

    root = Location.parse(f"s3a://{PREFIX}/{uuid.uuid4()}")
    check_store(root)
    check_files_are_whole_or_absent(root, count=10)


def test_objects_are_encrypted_as_hadoops_settings_say(server, monkeypatch):
    monkeypatch.setattr(_store_access, "_settings", server[0] | CUSTOMER_KEY)

    (file := Location.parse(f"s3a://{BUCKET}/encrypted")).write(b"content")

    with pytest.raises(OSError, match="HTTP status 400"):
        server[1].open_input_file(f"{BUCKET}/encrypted").read()
    assert file.read() == b"content"
    file.remove()


@pytest.mark.full
def test_without_boto3_an_etag_tells_whether_kms_encrypts(server, monkeypatch):
    monkeypatch.setattr(_store_access, "_settings", server[0])
    monkeypatch.setattr("sparktf.store.s3.util.find_spec", lambda name: None)
    (file := Location.parse(f"s3a://{BUCKET}/plain")).write(b"content")
    with server[1].open_output_stream(f"{BUCKET}/in one part") as stream:
        stream.write(b"content")

    assert file.encryption() == (file.parent / "in one part").encryption() == ""
    # With KMS, which this server lacks, the ETag is not the content's digest.
    monkeypatch.setattr("sparktf.store.s3._md5", lambda content: b"another digest")
    assert file.encryption() == "a key from KMS"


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


@pytest.mark.parametrize(
    "encryption", [{}, pytest.param(CUSTOMER_KEY, marks=pytest.mark.full)], ids=["pyarrow", "boto3"]
)
def test_an_export_that_is_killed_leaves_a_whole_model(server, monkeypatch, tmp_path, encryption):
    monkeypatch.setattr(_store_access, "_settings", server[0] | encryption)
    monkeypatch.setattr("sparktf._spark.sessions.running", lambda: None)
    root = Location.parse(f"s3a://{BUCKET}/{uuid.uuid4()}")
    boto = [(BotoBucket, name) for name in ("write", "remove_file", "remove_directory")]
    try:
        overwrites.check_exporting_a_file(root / "file", boto)
        overwrites.check_exporting_a_saved_model(root / "folder", tmp_path, False, boto)
    finally:
        root.remove()


def run_with_s3a(server, log, *arguments, **conf):
    conf |= BASE_CONF | {f"spark.hadoop.{name}": value for name, value in server[0].items()}
    conf |= {"spark.master": "local[2]", "spark.driver.extraClassPath": f"{jars('s3')}/*"}
    return run_to_end(["env", f"PYTHONPATH={ROOT}", *spark_submit(conf, *arguments)], log)


@pytest.mark.full
def test_a_save_that_is_killed_leaves_a_whole_model(server, tmp_path):
    root = f"s3a://{BUCKET}/overwritten"
    run_with_s3a(server, tmp_path / "log", PROGRAMS / "on_s3.py", "overwrite", root)

    assert (
        server[1].get_file_info(f"{BUCKET}/overwritten/model/metadata").type
        == fs.FileType.Directory
    )


@pytest.mark.full
def test_encryption_in_a_keystore_is_asked_for(server, tmp_path):
    keystore = tmp_path / "keys.jceks"
    conf = {"spark.hadoop.hadoop.security.credential.provider.path": f"jceks://file{keystore}"}
    conf["spark.hadoop.fs.s3a.change.detection.mode"] = "none"  # SeaweedFS's ETags vary
    arguments = PROGRAMS / "on_s3.py", "keystore", f"s3a://{BUCKET}/with-keystore"

    printed = run_with_s3a(server, tmp_path / "log", *arguments, **conf)

    assert keystore.exists() and SECRET not in printed


def test_a_wrong_secret_is_not_repeated(server, monkeypatch):
    settings = server[0] | {"fs.s3a.secret.key": "a-wrong-secret"}
    monkeypatch.setattr(_store_access, "_settings", settings)

    with pytest.raises(NotAllowedError, match=f"Cannot write s3a://{BUCKET}/file") as raised:
        Location.parse(f"s3a://{BUCKET}/file").write(b"content")

    assert "a-wrong-secret" not in str(raised.value)


def test_a_pipeline_trains_and_is_saved_without_a_trace_of_the_secret(server, tmp_path):
    client, conf = server[1], {"spark.sparktf.store": f"s3a://{BUCKET}/store"}
    arguments = [PROGRAMS / "pipeline.py", f"s3a://{BUCKET}/saved", sys.prefix]

    printed = run_with_s3a(server, tmp_path / "driver.log", *arguments, **conf)

    listed = client.get_file_info(fs.FileSelector(BUCKET, recursive=True))
    files = [each.path for each in listed if each.is_file]
    assert [name for name in files if name.endswith("network/saved_model/saved_model.pb")]
    assert not [name for name in files if name.startswith(f"{BUCKET}/store/")]
    assert not [name for name in files if SECRET.encode() in client.open_input_file(name).read()]
    assert SECRET not in printed
