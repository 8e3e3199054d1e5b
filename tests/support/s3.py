"""SeaweedFS on loopback, as an S3 server that checks signatures."""

import json
from contextlib import contextmanager

from pyarrow import fs

from tests.support.downloads import seaweedfs
from tests.support.servers import free_port, running, wait_until

KEY, SECRET, BUCKET = "test-access-key", "test-secret-0123456789", "bucket"


@contextmanager
def start_s3(home):
    """Gives the Hadoop settings that reach it, and a client."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (home / "s3.json").write_text(json.dumps({"identities": [user]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    command = [seaweedfs(), "server", "-ip=127.0.0.1", f"-dir={home}", "-s3", "-s3.config=s3.json"]
    command += ["-master.telemetry=false", "-master.raftHashicorp", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=32"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    options = {"access_key": KEY, "secret_key": SECRET, "region": "us-east-1"}
    client = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True, **options)
    settings = {"endpoint": endpoint, "endpoint.region": "us-east-1", "path.style.access": "true"}
    settings |= {"access.key": KEY, "secret.key": SECRET}
    with running(command, home / "weed.log", cwd=home):
        wait_until(lambda: not client.create_dir(BUCKET), "SeaweedFS")
        yield {f"fs.s3a.{name}": value for name, value in settings.items()}, client
