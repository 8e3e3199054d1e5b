"""Opens, in Python, the file system that a URI names in Spark's spelling."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from sparktf.store.files import Files
from sparktf.store.hdfs import open_hdfs

DBFS_MOUNT = "/dbfs"
_S3 = ("s3", "s3a", "s3n")
_AZURE = ("abfs", "abfss", "wasb", "wasbs")


class _Mounted(Files):
    def __init__(self, mount: str = "") -> None:
        super().__init__(fs.LocalFileSystem(), mount)

    def make_directory(self, path: str, private: bool) -> None:
        os.makedirs(self._at(path), mode=0o700 if private else 0o777, exist_ok=True)


class _Bucket(Files):
    is_object_store = True


def open_files(root: str, settings: Mapping[str, str]) -> Files:
    """`root` is a scheme and an authority, or "" for the local file system."""
    scheme, _, authority = root.partition("://")
    if not root:
        return _Mounted()
    if scheme == "dbfs":
        if not os.path.isdir(DBFS_MOUNT):
            raise OSError(f"DBFS is not mounted at {DBFS_MOUNT}, so give a path under /Volumes")
        return _Mounted(DBFS_MOUNT)
    if scheme in ("hdfs", "viewfs"):
        return open_hdfs(root, settings)
    if scheme in _S3:
        options = s3_options(authority, settings)
        if "region" not in options:
            with suppress(OSError):  # the SDK's own default may still be right
                options["region"] = fs.resolve_s3_region(authority)
        if int(pa.__version__.partition(".")[0]) >= 22:
            options["allow_delayed_open"] = True  # a small file takes one request and not three
        return _Bucket(fs.S3FileSystem(**options), authority)
    if scheme == "gs":
        return _Bucket(fs.GcsFileSystem(), authority)
    if scheme in _AZURE and hasattr(fs, "AzureFileSystem"):  # since pyarrow 16
        container, options = azure_options(authority, settings)
        return _Bucket(fs.AzureFileSystem(**options), container)
    return _through_fsspec(root)


def s3_options(bucket: str, settings: Mapping[str, str]) -> dict[str, Any]:
    """S3A's settings as pyarrow's. Without keys, pyarrow asks the AWS SDK's usual sources."""

    def setting(name: str) -> str | None:
        return settings.get(f"fs.s3a.bucket.{bucket}.{name}") or settings.get(f"fs.s3a.{name}")

    options: dict[str, Any] = {"region": setting("endpoint.region")}
    if setting("access.key") and setting("secret.key"):
        options["access_key"], options["secret_key"] = setting("access.key"), setting("secret.key")
        options["session_token"] = setting("session.token")
    elif "AssumedRole" in (setting("aws.credentials.provider") or ""):
        options["role_arn"] = setting("assumed.role.arn")
    endpoint = setting("endpoint") or ""
    # The central endpoint only redirects to the bucket's region.
    if endpoint and not endpoint.rstrip("/").endswith("s3.amazonaws.com"):
        default = "http" if setting("connection.ssl.enabled") == "false" else "https"
        parts = urlsplit(endpoint if "://" in endpoint else f"{default}://{endpoint}")
        options["scheme"], options["endpoint_override"] = parts.scheme, parts.netloc
        if not (parts.hostname or "").endswith(".amazonaws.com"):
            options["region"] = options["region"] or "us-east-1"
    return {name: value for name, value in options.items() if value}


def azure_options(authority: str, settings: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The container and pyarrow's options. Without a key, it asks Azure's usual sources."""
    container, _, host = authority.partition("@")
    account, _, service = host.partition(".")
    if not service:
        raise ValueError("an Azure URI is like abfss://container@account.dfs.core.windows.net/path")
    domain = service.partition(".")[2]
    options = {
        "account_name": account,
        "blob_storage_authority": f".blob.{domain}",
        "dfs_storage_authority": f".dfs.{domain}",
    }
    key = settings.get(f"fs.azure.account.key.{host}") or settings.get("fs.azure.account.key")
    return container, options | ({"account_key": key} if key else {})


def _through_fsspec(root: str) -> Files:
    try:
        import fsspec
    except ImportError:
        raise ValueError("pyarrow does not know the scheme, and fsspec is not installed") from None
    filesystem, prefix = fsspec.url_to_fs(root + "/")
    return Files(fs.PyFileSystem(fs.FSSpecHandler(filesystem)), prefix.rstrip("/"))
