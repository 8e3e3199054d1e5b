"""Each of Hadoop's settings for a store is followed, refused, or named in a warning."""

import os
from pathlib import Path

import pytest

from sparktf import SparkTFError, _store_access, set_store_options
from sparktf.store import s3, unsupported_settings
from sparktf.store.azure import azure_options, encryption_settings
from sparktf.store.failures import StoreError
from sparktf.store.gcs import open_gcs
from sparktf.store.location import Location
from sparktf.store.s3_settings import S3Settings
from sparktf.store.token_file import showing_tokens
from sparktf.store.write_check import _for_one_store

ACCOUNT = "account.dfs.core.windows.net"
KEYS = {"access.key": "id", "secret.key": "secret", "endpoint.region": "r"}
ROLE = {"aws.credentials.provider": "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider"}
ROLE |= {"assumed.role.arn": "arn:aws:iam::1:role/r"}
OAUTH = {"account.auth.type": "OAuth"}


@pytest.fixture(autouse=True)
def nothing_said_yet():
    unsupported_settings.warn_unsupported.cache_clear()


def s3a(settings):
    return {f"fs.s3a.{name}": value for name, value in settings.items()}


def azure(settings, scheme="abfss"):
    named = {f"fs.azure.{name}": value for name, value in settings.items()}
    return azure_options(scheme, f"box@{ACCOUNT}", named)[1]


def test_s3a_settings_become_pyarrows():
    settings = s3a(KEYS | {"bucket.own.endpoint": "127.0.0.1:9000", "endpoint": "s3.amazonaws.com"})
    settings |= s3a({"connection.ssl.enabled": "false", "bucket.own.proxy.host": "127.0.0.1"})
    settings |= s3a({"bucket.own.acl.default": "BucketOwnerFullControl"})
    shared = {"access_key": "id", "secret_key": "secret", "region": "r"}

    assert s3.arrow_options(S3Settings("other", {})) == {}
    assert s3.arrow_options(S3Settings("other", settings)) == shared
    assert s3.arrow_options(S3Settings("own", settings)) == shared | {
        "endpoint_override": "127.0.0.1:9000",
        "scheme": "http",
        "proxy_options": "http://127.0.0.1:80",
        "default_metadata": {"ACL": "bucket-owner-full-control"},
    }
    assert s3.arrow_options(S3Settings("own", s3a(ROLE))) == {"role_arn": ROLE["assumed.role.arn"]}


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        (s3a({"encryption.algorithm": "AES256"}), {"ServerSideEncryption": "AES256"}),
        (
            s3a({"server-side-encryption-algorithm": "SSE-KMS", "bucket.b.encryption.key": "k"}),
            {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "k"},
        ),
        (
            s3a({"encryption.algorithm": "SSE-C", "encryption.key": "a2V5"}),
            {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": b"key"},
        ),
        ({"fs.s3.enableServerSideEncryption": "true"}, {"ServerSideEncryption": "AES256"}),
    ],
)
def test_server_side_encryption_becomes_s3s_arguments(settings, arguments):
    assert S3Settings("b", settings).encryption == arguments


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"encryption.algorithm": "SSE-KMS"}, "server-side encryption.*its `s3` extra"),
        ({"encryption.algorithm": "CSE-KMS"}, "algorithm=CSE-KMS.*Use another store"),
        (ROLE, r"assumed\.role\.arn.*its `s3` extra"),
    ],
)
def test_nothing_is_written_to_s3_without_the_protection_asked_for(monkeypatch, settings, refusal):
    monkeypatch.setattr(s3.util, "find_spec", lambda name: None)
    nowhere = {"endpoint": "http://127.0.0.1:9"}
    monkeypatch.setattr(_store_access, "_settings", s3a(KEYS | nowhere | settings))
    with pytest.raises(StoreError, match=f"Cannot write .*{refusal}"):
        Location.parse("s3a://bucket/rows").write(b"secret")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({}, None),
        ({"aws.credentials.provider": "com.example.Own"}, "aws.credentials.provider"),
        ({"requester.pays.enabled": "true"}, "requester.pays"),
    ],
)
def test_what_s3_without_boto3_cannot_follow_is_named(monkeypatch, caplog, settings, warning):
    monkeypatch.setattr(s3.util, "find_spec", lambda name: None)
    s3.open_s3("bucket", s3a(KEYS | settings))
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    ("settings", "credentials"),
    [
        ({}, {}),
        ({"account.key": "x", f"account.key.{ACCOUNT}": "a2V5"}, {"account_key": "a2V5"}),
        ({"account.key.other.dfs.core.windows.net": "x"}, {}),
        ({"account.auth.type": "SAS", "sas.fixed.token": "sig=1"}, {"sas_token": "?sig=1"}),
        ({f"sas.box.{ACCOUNT}": "?sig=1"}, {"sas_token": "?sig=1"}),
        (
            OAUTH
            | {
                "account.oauth.provider.type": "a.MsiTokenProvider",
                "account.oauth2.client.id": "c",
            },
            {"client_id": "c"},
        ),
        (
            {
                f"account.auth.type.{ACCOUNT}": "OAuth",
                f"account.oauth.provider.type.{ACCOUNT}": "a.ClientCredsTokenProvider",
                "account.oauth2.client.id": "c",
                "account.oauth2.client.secret": "s",
                "account.oauth2.client.endpoint": "https://login.example.com/t/oauth2/token",
            },
            {"client_id": "c", "client_secret": "s", "tenant_id": "t"},
        ),
    ],
)
def test_azure_credentials_become_pyarrows(caplog, settings, credentials):
    assert azure(settings) == credentials | {
        "account_name": "account",
        "blob_storage_authority": ".blob.core.windows.net",
        "dfs_storage_authority": ".dfs.core.windows.net",
    }
    assert not caplog.text


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (OAUTH | {"account.oauth.provider.type": "a.RefreshToken"}, "auth.type=OAuth"),
        ({"account.auth.type": "SAS", "sas.token.provider.type": "a.Own"}, "auth.type=SAS"),
        ({"account.keyprovider": "a.ShellDecryptionKeyProvider"}, "account.keyprovider"),
    ],
)
def test_what_azure_cannot_follow_is_named(caplog, settings, warning):
    azure(settings)
    assert warning in caplog.text


def test_azures_customer_keys_bar_writing_to_their_account_alone():
    settings = {f"fs.azure.encryption.encoded.client-provided-key.{ACCOUNT}": "x"}
    assert encryption_settings(f"box@{ACCOUNT}", settings)
    assert not encryption_settings("box@other.dfs.core.windows.net", settings)


def test_an_azure_uri_needs_its_account():
    with pytest.raises(StoreError, match="container@account"):
        Location.parse("abfss://box/x").exists()


def test_what_google_cloud_storage_cannot_follow_is_named(monkeypatch, caplog):
    monkeypatch.setattr("pyarrow.fs.GcsFileSystem", dict)
    settings = {"fs.gs.encryption.key": "hush", "fs.gs.auth.service.account.json.keyfile": "f"}
    files = open_gcs("b", settings)
    assert "fs.gs.encryption.key" in files.why_read_only
    assert "Application Default Credentials" in caplog.text
    assert "hush" not in caplog.text + files.why_read_only


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("fs.s3a.secret.key=hush", "needs a dict"),
        ({"aws_secret_access_key": "hush"}, "Use Hadoop's names"),
        ({"fs.s3a.secret.key": b"hush"}, "must be text"),
    ],
)
def test_wrong_store_options_are_refused_without_their_values(options, message):
    with pytest.raises(SparkTFError, match=message) as caught:
        set_store_options(options)
    assert "hush" not in str(caught.value)


def test_only_settings_for_this_bucket_or_account_must_be_given():
    s3_names = [
        "fs.s3a.access.key",
        "fs.s3a.bucket.a.b.secret.key",
        "fs.s3a.bucket.c.session.token",
    ]
    assert _for_one_store(s3_names, "a.b") == {"fs.s3a.access.key", "fs.s3a.secret.key"}
    azure_names = [f"fs.azure.sas.fixed.token.box.{ACCOUNT}", f"fs.azure.a.secret.{ACCOUNT}"]
    azure_names += ["fs.azure.b.secret.other.dfs.core.windows.net"]
    expected = {"fs.azure.sas.fixed.token", "fs.azure.a.secret"}
    assert _for_one_store(azure_names, f"box@{ACCOUNT}") == expected


@pytest.mark.parametrize("before", [None, "/the/container's"])
def test_tokens_are_in_the_environment_only_during_calls_to_hdfs(monkeypatch, before):
    name = "HADOOP_TOKEN_FILE_LOCATION"
    monkeypatch.setenv(name, before) if before else monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(_store_access, "tokens", lambda: "SERUUw==")
    one, other = showing_tokens(), showing_tokens()

    one.__enter__()
    with other:
        one.__exit__(None, None, None)  # as when calls of two threads overlap
        assert Path(os.environ[name]).read_bytes() == b"HDTS"

    assert os.environ.get(name) == before
