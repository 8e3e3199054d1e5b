"""What Hadoop's settings ask of a client of one S3 bucket."""

import base64
import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from sparktf.store.unsupported_settings import warn_unsupported

_ALGORITHMS = {"AES256": "AES256", "SSE-KMS": "aws:kms", "DSSE-KMS": "aws:kms:dsse"}
_OTHER_SOURCES = (
    "It uses the keys in the settings or those given to sparktf.set_store_options, or else the "
    "AWS SDK's usual sources."
)
# The credentials of providers from these packages are also found by the AWS SDK.
_KNOWN_PROVIDERS = ("org.apache.hadoop.fs.s3a.", "com.amazonaws.", "software.amazon.awssdk.")


class S3Settings:
    def __init__(self, bucket: str, settings: Mapping[str, str]) -> None:
        self.bucket, self._all = bucket, settings

    def get(self, *names: str) -> str | None:
        """Returns a setting's value, under the first of its spellings `names` that is set.

        The bucket's own value comes first.
        """
        prefixes = (f"fs.s3a.bucket.{self.bucket}.", "fs.s3a.")
        values = (self._all.get(prefix + name) for prefix in prefixes for name in names)
        return next(filter(None, values), None)

    @property
    def keys(self) -> tuple[str, str, str | None] | None:
        """The access key, the secret key and the session token."""
        access, secret = self.get("access.key"), self.get("secret.key")
        return (access, secret, self.get("session.token")) if access and secret else None

    @property
    def role(self) -> str | None:
        return self.get("assumed.role.arn") if "AssumedRole" in self._providers else None

    @property
    def is_anonymous(self) -> bool:
        return self._providers.endswith("AnonymousAWSCredentialsProvider") and (
            "," not in self._providers
        )

    @property
    def endpoint(self) -> str | None:
        """The endpoint as a URL, if one is set.

        AWS's central endpoint counts as none, since it only redirects to the bucket's region.
        """
        endpoint = (self.get("endpoint") or "").rstrip("/")
        if not endpoint or endpoint.endswith("s3.amazonaws.com"):
            return None
        return endpoint if "://" in endpoint else f"{self._scheme}://{endpoint}"

    @property
    def region(self) -> str | None:
        host = urlsplit(self.endpoint or "").hostname
        is_elsewhere = host and not host.endswith(".amazonaws.com")
        return self.get("endpoint.region") or ("us-east-1" if is_elsewhere else None)

    @property
    def proxy(self) -> str | None:
        host, port = self.get("proxy.host"), self.get("proxy.port")
        if not host:
            return None
        user, password = self.get("proxy.username"), self.get("proxy.password")
        login = f"{quote(user, safe='')}:{quote(password or '', safe='')}@" if user else ""
        scheme = "https" if self.get("proxy.ssl.enabled") == "true" else "http"
        return f"{scheme}://{login}{host}:{port or (443 if self._scheme == 'https' else 80)}"

    @property
    def acl(self) -> str | None:
        """The canned ACL by S3's name: BucketOwnerFullControl is bucket-owner-full-control."""
        name = self.get("acl.default")
        return name and re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).replace("_", "-").lower()

    @property
    def encryption(self) -> dict[str, str | bytes]:
        """Server-side encryption, as the arguments of S3's PutObject."""
        algorithm = self._algorithm
        key = self.get("encryption.key", "server-side-encryption.key")
        if self._all.get("fs.s3.enableServerSideEncryption") == "true" and not algorithm:  # EMR's
            key = self._all.get("fs.s3.serverSideEncryption.kms.keyId")
            algorithm = "SSE-KMS" if key else "AES256"
        if algorithm == "SSE-C":
            return {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": base64.b64decode(key or "")}
        if algorithm not in _ALGORITHMS:
            return {}
        named = {"SSEKMSKeyId": key} if key and algorithm != "AES256" else {}
        return {"ServerSideEncryption": _ALGORITHMS[algorithm], **named}

    @property
    def requester_pays(self) -> bool:
        return self.get("requester.pays.enabled") == "true"

    @property
    def other_encryption(self) -> list[str]:
        """The settings for encryption that neither pyarrow nor boto3 can follow."""
        found = []
        if self._algorithm and not self.encryption:
            found.append(f"fs.s3a.encryption.algorithm={self._algorithm}")
        if self._all.get("fs.s3.cse.enabled") == "true":
            found.append("fs.s3.cse.enabled")
        if self.get("encryption.context"):
            found.append("fs.s3a.encryption.context")
        return found

    def warn_of_the_rest(self) -> None:
        """Warns of settings that name credentials which neither pyarrow nor boto3 can get."""
        providers = filter(None, map(str.strip, self._providers.split(",")))
        if not all(each.startswith(_KNOWN_PROVIDERS) for each in providers):
            self.warn("fs.s3a.aws.credentials.provider", _OTHER_SOURCES)
        for name in ("delegation.token.binding", "security.credential.provider.path"):
            if self.get(name):
                self.warn(f"fs.s3a.{name}", _OTHER_SOURCES)
        if self._all.get("hadoop.security.credential.provider.path") and not self.keys:
            self.warn("hadoop.security.credential.provider.path", _OTHER_SOURCES)

    def warn(self, setting: str, consequence: str) -> None:
        warn_unsupported(setting, f"the bucket {self.bucket}", consequence)

    @property
    def _algorithm(self) -> str:
        return self.get("encryption.algorithm", "server-side-encryption-algorithm") or ""

    @property
    def _providers(self) -> str:
        return (self.get("aws.credentials.provider") or "").strip()

    @property
    def _scheme(self) -> str:
        return "http" if self.get("connection.ssl.enabled") == "false" else "https"
