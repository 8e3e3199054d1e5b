"""SeaweedFS on loopback, as an S3 server that checks signatures."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

from pyarrow import fs

from tests.support.downloads import seaweedfs
from tests.support.servers import free_port, running, wait_until

KEY, SECRET, BUCKET = "test-access-key", "test-secret-0123456789", "bucket"
# The keys of a user who has rights below one prefix only.
PREFIX = f"{BUCKET}/team"
PREFIX_KEYS = {"fs.s3a.access.key": "team-access-key", "fs.s3a.secret.key": "team-secret-012345"}
CUSTOMER_KEY = {
    "fs.s3a.encryption.algorithm": "SSE-C",
    "fs.s3a.encryption.key": base64.b64encode(bytes(range(32))).decode(),
}


@contextmanager
def start_s3(home):
    """Gives the Hadoop settings that reach it, and a client."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    credentials = [dict(zip(["accessKey", "secretKey"], PREFIX_KEYS.values(), strict=True))]
    actions = [f"{action}:{PREFIX}/*" for action in ("Read", "Write", "List")]
    team = {"name": "team", "credentials": credentials, "actions": actions}
    (home / "s3.json").write_text(json.dumps({"identities": [user, team]}))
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


@contextmanager
def start_sts():
    """A stand-in for STS, whose every role may do all. Gives its URL, and a list of the roles."""
    roles = []

    class AssumeRole(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            roles.extend(asked["RoleArn"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                f"<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{KEY}"
                f"</AccessKeyId><SecretAccessKey>{SECRET}</SecretAccessKey><SessionToken/>"
                "<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult>"
                "</AssumeRoleResponse>".encode()
            )

    with HTTPServer(("127.0.0.1", 0), AssumeRole) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", roles
        server.shutdown()
