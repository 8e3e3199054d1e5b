"""S3 through boto3, for server-side encryption, a role assumed with keys, and requester pays."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import botocore.session
from boto3 import Session
from botocore.config import Config
from botocore.credentials import (
    AssumeRoleCredentialFetcher,
    CredentialProvider,
    CredentialResolver,
    DeferredRefreshableCredentials,
)
from pyarrow import fs

from sparktf.store.files import Files, Fill
from sparktf.store.ranged_file import RangedFile
from sparktf.store.s3_settings import S3Settings

_IN_MEMORY_BYTES = 64 << 20


class BotoBucket(Files):
    def __init__(self, settings: S3Settings) -> None:
        self._client = _client(settings)
        payer = {"RequestPayer": "requester"} if settings.requester_pays else {}
        self._bucket = {"Bucket": settings.bucket, **payer}
        acl = {"ACL": settings.acl} if settings.acl else {}
        self._for_writing = {**payer, **acl, **settings.encryption}
        self._customer_key = {
            name: value for name, value in settings.encryption.items() if "Customer" in name
        }

    def info(self, path: str) -> fs.FileInfo:
        """Looks a path up by listing.

        That needs neither the object's key nor rights beyond its prefix.
        """
        key = path.strip("/")
        found = self._first_object(key)
        if found and found["Key"] == key:
            modified, size = found["LastModified"], found["Size"]
            return fs.FileInfo(path, fs.FileType.File, mtime=modified, size=size)
        is_directory = not key or (found and self._first_object(f"{key}/"))
        return fs.FileInfo(path, fs.FileType.Directory if is_directory else fs.FileType.NotFound)

    def encryption(self, path: str) -> str:
        found = self._client.head_object(**self._bucket, **self._customer_key, Key=path.strip("/"))
        names = ["ServerSideEncryption", "SSEKMSKeyId", "SSECustomerKeyMD5"]
        return ", ".join(f"{name}={found[name]}" for name in names if found.get(name))

    def names(self, path: str) -> list[str]:
        prefix = _prefix(path)
        keys = [
            each.get("Key") or each["Prefix"]
            for page in self._pages(prefix, Delimiter="/")
            for each in [*page.get("Contents", []), *page.get("CommonPrefixes", [])]
        ]
        return [key.removeprefix(prefix).rstrip("/") for key in keys if key != prefix]

    def make_directory(self, path: str, private: bool) -> None:
        """Does nothing, since files need no directory here."""

    def remove_file(self, path: str) -> None:
        self._client.delete_object(**self._bucket, Key=path.lstrip("/"))

    def remove_directory(self, path: str) -> None:
        own = _prefix(path)  # some stores have an object of this name, and do not list it
        for page in self._pages(own):
            keys = [{"Key": each["Key"]} for each in page.get("Contents", []) if each["Key"] != own]
            if keys:
                answer = self._client.delete_objects(**self._bucket, Delete={"Objects": keys})
                if answer.get("Errors"):
                    raise OSError(str(answer["Errors"][0]))
        self.remove_file(own)

    def write(self, path: str, partial_path: str, fill: Fill) -> None:
        """Uploads what `fill` writes.

        An upload that fails is abandoned, and leaves the object as it was.
        """
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
            fill(file)
            file.seek(0)
            bucket = self._bucket["Bucket"]
            self._client.upload_fileobj(file, bucket, path.strip("/"), dict(self._for_writing))

    @contextmanager
    def reading(self, path: str) -> Iterator[RangedFile]:
        info = self.info(path)
        if info.type != fs.FileType.File:
            raise FileNotFoundError("there is no such file")

        def read_range(start: int, count: int) -> bytes:
            where = {"Key": path.strip("/"), "Range": f"bytes={start}-{start + count - 1}"}
            answer = self._client.get_object(**self._bucket, **self._customer_key, **where)
            return answer["Body"].read()

        yield RangedFile(info.size, read_range)

    def _first_object(self, prefix: str) -> dict[str, Any] | None:
        answer = self._client.list_objects_v2(**self._bucket, Prefix=prefix, MaxKeys=1)
        return next(iter(answer.get("Contents", [])), None)

    def _pages(self, prefix: str, **options: str) -> Iterator[dict[str, Any]]:
        paginator = self._client.get_paginator("list_objects_v2")
        return paginator.paginate(**self._bucket, Prefix=prefix, **options)


def _prefix(directory: str) -> str:
    return f"{directory.strip('/')}/".lstrip("/")


def _client(settings: S3Settings) -> Any:
    config = Config(
        proxies=dict.fromkeys(["http", "https"], settings.proxy) if settings.proxy else None,
        retries={"total_max_attempts": 2},
        connect_timeout=5,
        s3={"addressing_style": "path" if settings.endpoint else "auto"},
    )
    core = botocore.session.get_session()
    if settings.keys:
        core.set_credentials(*settings.keys)
    if settings.role:
        core = _assuming_role(core, settings, config)
    session = Session(botocore_session=core, region_name=settings.region)
    return session.client("s3", endpoint_url=settings.endpoint, config=config)


def _assuming_role(source: Any, settings: S3Settings, config: Config) -> Any:
    """A session whose credentials are renewed before they expire, however long a fit takes."""
    endpoint = settings.get("assumed.role.sts.endpoint")

    def make_client(service: str, **keys: str) -> Any:
        url = endpoint if not endpoint or "://" in endpoint else f"https://{endpoint}"
        region = settings.get("assumed.role.sts.endpoint.region") or settings.region
        return source.create_client(service, region, endpoint_url=url, config=config, **keys)

    arguments = {
        "RoleSessionName": settings.get("assumed.role.session.name") or "sparktf",
        "ExternalId": settings.get("assumed.role.external.id"),
        "Policy": settings.get("assumed.role.policy"),
    }
    given = {name: value for name, value in arguments.items() if value}
    fetcher = AssumeRoleCredentialFetcher(
        make_client, source.get_credentials(), settings.role, given
    )

    class Provider(CredentialProvider):
        METHOD = "sparktf"

        def load(self) -> DeferredRefreshableCredentials:
            return DeferredRefreshableCredentials(fetcher.fetch_credentials, self.METHOD)

    session = botocore.session.get_session()
    session.register_component("credential_provider", CredentialResolver([Provider()]))
    return session
