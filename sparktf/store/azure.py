"""Azure's Blob Storage and Data Lake Storage, through pyarrow."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from packaging.version import Version
from pyarrow import fs

from sparktf.store.files import Files
from sparktf.store.unsupported_settings import read_only_for, warn_unsupported

_DEFAULT_CHAIN = "It uses Azure's default credential chain."
_ENCRYPTION = (
    "encryption.encoded.client-provided-key",
    "encryption.context.provider.type",
    "client-provided-encryption-key",
)
# The release of pyarrow that first takes each option.
_SINCE = {"sas_token": 20, "client_id": 21, "client_secret": 21, "tenant_id": 21}


class _Container(Files):
    """The files of an Azure container.

    It is not a `Bucket`: a blob is there, and empty, from the moment that it is opened.
    """

    def make_directory(self, path: str, private: bool) -> None:
        with suppress(OSError):  # files need none, and a SAS may not allow it
            super().make_directory(path, private)

    def move(self, source: str, destination: str) -> None:
        try:
            super().move(source, destination)
        except NotImplementedError:  # only accounts with hierarchical names can rename
            self._arrow.copy_file(self._at(source), self._at(destination))
            self.remove_file(source)


def open_azure(scheme: str, authority: str, settings: Mapping[str, str]) -> Files:
    container, options = azure_options(scheme, authority, settings)
    for option in [each for each in options if each in _SINCE]:
        if Version(pa.__version__).major < _SINCE[option]:
            needs = f"That needs pyarrow {_SINCE[option]} or later. {_DEFAULT_CHAIN}"
            warn_unsupported("fs.azure.account.auth.type", authority, needs)
            del options[option]
    files = _Container(fs.AzureFileSystem(**options), container)
    return read_only_for(files, encryption_settings(authority, settings))


def encryption_settings(authority: str, settings: Mapping[str, str]) -> list[str]:
    own = _own_settings(authority, settings)
    return [f"fs.azure.{name}" for name in sorted(own.keys() & _ENCRYPTION)]


def _own_settings(authority: str, settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that apply to this container, without their prefix and suffix.

    A setting's name may end in the account, or in the container and the account.
    """
    container, _, host = authority.partition("@")
    own: dict[str, str] = {}
    for suffix in ("", f".{host}", f".{container}.{host}"):
        own |= {
            name.removeprefix("fs.azure.").removesuffix(suffix): value
            for name, value in settings.items()
            if name.startswith("fs.azure.") and name.endswith(suffix) and value
        }
    return own


def azure_options(
    scheme: str, authority: str, settings: Mapping[str, str]
) -> tuple[str, dict[str, Any]]:
    """Returns the container's name, and the options for pyarrow's AzureFileSystem."""
    container, _, host = authority.partition("@")
    account, _, service = host.partition(".")
    if not service:
        raise ValueError("an Azure URI is like abfss://container@account.dfs.core.windows.net/path")
    own = _own_settings(authority, settings)
    options = {"account_name": account, **_credentials(own, authority)}
    for api in ("blob", "dfs"):
        usual = f".{api}.{service.partition('.')[2]}"
        options[f"{api}_storage_authority"] = own.get("abfs.endpoint", usual)
        if scheme == "abfs" and own.get("always.use.https") == "false":
            options[f"{api}_storage_scheme"] = "http"
    return container, options


def _credentials(own: Mapping[str, str], place: str) -> dict[str, str]:
    """Turns Hadoop's settings into pyarrow's options for credentials.

    Without any, pyarrow asks Azure's usual sources.
    """
    kind = own.get("account.auth.type", "SharedKey")
    provider = own.get("account.oauth.provider.type", "").rpartition(".")[2]
    client = {"client_id": own.get("account.oauth2.client.id", "")}
    token = own.get("sas.fixed.token") if kind == "SAS" else own.get("sas")  # the latter is WASB's
    if token and kind in ("SAS", "SharedKey"):
        return {"sas_token": "?" + token.removeprefix("?")}
    if kind == "OAuth" and provider == "MsiTokenProvider":
        return client if client["client_id"] else {}
    if kind == "OAuth" and provider == "ClientCredsTokenProvider":
        endpoint = urlsplit(own.get("account.oauth2.client.endpoint", ""))
        client["tenant_id"] = endpoint.path.strip("/").partition("/")[0]
        client["client_secret"] = own.get("account.oauth2.client.secret", "")
        if all(client.values()):
            return client
    has_plain_key = own.get("account.keyprovider", "SimpleKeyProvider").endswith(
        "SimpleKeyProvider"
    )
    key = {"account_key": own["account.key"]} if has_plain_key and "account.key" in own else {}
    if kind != "SharedKey" or not has_plain_key:
        setting = f"account.auth.type={kind}" if has_plain_key else "account.keyprovider"
        instead = "It uses the account's key." if key else _DEFAULT_CHAIN
        warn_unsupported(f"fs.azure.{setting}", place, instead)
    return key
