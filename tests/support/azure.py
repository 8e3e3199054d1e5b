"""Azurite on loopback, as a storage account without hierarchical names."""

import base64
import os
from contextlib import contextmanager

from pyarrow import fs

from tests.support.downloads import azurite
from tests.support.servers import free_port, running, wait_until

ACCOUNT, KEY = "account", base64.b64encode(b"test-key-0123456789").decode()
HOST = f"{ACCOUNT}.dfs.storage.invalid"
ROOT = f"abfs://container@{HOST}"


@contextmanager
def start_azurite(home):
    """Gives the Hadoop settings that reach it."""
    port = free_port()
    command = [azurite(), "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    # Azure's client at times waits for more of an answer until the connection closes.
    command += ["--blobKeepAliveTimeout", "1"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    endpoint, log = f"127.0.0.1:{port}", home / "azurite.log"
    places = {f"{api}_storage_authority": endpoint for api in ("blob", "dfs")}
    places |= {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
    with running(command, log, cwd=home, env=environment):
        wait_until(lambda: "successfully listens" in log.read_text(), "Azurite")
        fs.AzureFileSystem(ACCOUNT, account_key=KEY, **places).create_dir("container")
        yield {
            "fs.azure.abfs.endpoint": endpoint,
            "fs.azure.always.use.https": "false",
            f"fs.azure.account.key.{HOST}": KEY,
        }
