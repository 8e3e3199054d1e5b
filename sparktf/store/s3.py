"""S3 through pyarrow, unless the settings ask for what only boto3 can do."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import util
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from packaging.version import Version
from pyarrow import fs

from sparktf.store.failures import NotAllowedError, kind_of
from sparktf.store.files import Bucket, Files
from sparktf.store.s3_settings import S3Settings
from sparktf.store.unsupported_settings import read_only_for

_EXTRA = "To have it followed, install sparktf with its `s3` extra on every host."


def open_s3(bucket: str, hadoop_settings: Mapping[str, str]) -> Files:
    settings = S3Settings(bucket, hadoop_settings)
    settings.warn_of_the_rest()
    return read_only_for(_open(bucket, settings), settings.other_encryption)


def _open(bucket: str, settings: S3Settings) -> Files:
    protective = _protection_beyond_pyarrow(settings)
    if (protective or settings.requester_pays) and util.find_spec("boto3"):
        from sparktf.store.s3_boto import BotoBucket

        return BotoBucket(settings)
    if settings.requester_pays:
        settings.warn("fs.s3a.requester.pays.enabled", f"The bucket may refuse requests. {_EXTRA}")
    options = arrow_options(settings)
    if "region" not in options:
        with suppress(OSError):  # the SDK's own default may still be right
            options["region"] = fs.resolve_s3_region(bucket)
    if Version(pa.__version__).major >= 22:
        options["allow_delayed_open"] = True  # a small file takes one request and not three
    return read_only_for(_ArrowBucket(fs.S3FileSystem(**options), settings), protective, _EXTRA)


def arrow_options(settings: S3Settings) -> dict[str, Any]:
    """Returns the options for pyarrow's S3FileSystem.

    Without keys, pyarrow asks the AWS SDK's usual sources.
    """
    options: dict[str, Any] = {"region": settings.region, "proxy_options": settings.proxy}
    if settings.is_anonymous:
        options["anonymous"] = True
    elif settings.keys:
        options["access_key"], options["secret_key"], options["session_token"] = settings.keys
    elif settings.role:
        options["role_arn"] = settings.role
        options["external_id"] = settings.get("assumed.role.external.id")
    if settings.endpoint:
        options["scheme"], options["endpoint_override"] = urlsplit(settings.endpoint)[:2]
    if settings.acl:
        options["default_metadata"] = {"ACL": settings.acl}
    return {name: value for name, value in options.items() if value}


def _md5(content: bytes) -> bytes:
    return hashlib.md5(content, usedforsecurity=False).digest()


def _protection_beyond_pyarrow(settings: S3Settings) -> list[str]:
    found = []
    if settings.encryption:
        found.append("for server-side encryption")
    if settings.role and settings.keys:
        found.append("fs.s3a.assumed.role.arn")
    if settings.role and settings.get("assumed.role.policy"):
        found.append("fs.s3a.assumed.role.policy")
    return found


class _ArrowBucket(Bucket):
    """An S3 bucket through pyarrow, which checks a refusal by listing the directory.

    To a user who may list only one prefix, S3 may call an absent file forbidden.
    """

    def __init__(self, arrow: fs.FileSystem, settings: S3Settings) -> None:
        super().__init__(arrow, settings.bucket)
        self._settings = settings

    def encryption(self, path: str) -> str:
        """Says how a small file is encrypted.

        Without boto3 there is only pyarrow's ETag to go by, which is an MD5 unless KMS encrypts the
        file.
        """
        if util.find_spec("boto3"):
            from sparktf.store.s3_boto import BotoBucket

            return BotoBucket(self._settings).encryption(path)
        with self.reading(path) as file:
            tag, digest = file.metadata()["ETag"].strip(b'"').decode(), _md5(file.read())
        is_plain = tag in (digest.hex(), f"{_md5(digest).hex()}-1")  # whole, or as one part
        return "" if is_plain else "a key from KMS"

    def info(self, path: str) -> fs.FileInfo:
        try:
            return super().info(path)
        except OSError as error:
            if kind_of(error) is not NotAllowedError:
                raise
            if self.names(path):
                return fs.FileInfo(path, fs.FileType.Directory)
            parent, _, name = path.rpartition("/")
            if name in self.names(parent):
                raise
            return fs.FileInfo(path, fs.FileType.NotFound)

    def remove_file(self, path: str) -> None:
        with self._raising_not_found(path):
            super().remove_file(path)

    @contextmanager
    def reading(self, path: str) -> Iterator[pa.NativeFile]:
        with ExitStack() as stack:
            with self._raising_not_found(path):
                file = stack.enter_context(super().reading(path))
            yield file

    @contextmanager
    def _raising_not_found(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if kind_of(error) is NotAllowedError and self.info(path).type == fs.FileType.NotFound:
                raise FileNotFoundError("there is no such file") from None
            raise
