"""MIT Kerberos's KDC on loopback, with a keytab for Hadoop's daemons and one for a user."""

import os
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.servers import free_port, program, running, wait_until

REALM = "SPARKTF.TEST"
DAEMON, WEB = f"hadoop/localhost@{REALM}", f"HTTP/localhost@{REALM}"


@dataclass(frozen=True)
class Realm:
    home: Path

    @property
    def environment(self):
        """Of a process that knows the realm, and has no ticket."""
        return {
            "KRB5_CONFIG": str(self.home / "krb5.conf"),
            "KRB5CCNAME": f"FILE:{self.home}/tickets",
            "JAVA_TOOL_OPTIONS": f"-Djava.security.krb5.conf={self.home}/krb5.conf",
        }

    def keytab(self, name):
        return self.home / f"{name}.keytab"


@contextmanager
def start_kdc(home, user):
    realm, port = Realm(home), free_port()
    (home / "krb5.conf").write_text(
        f"""[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
udp_preference_limit = 1
[realms]
{REALM} = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
  database_name = {home}/principals
  key_stash_file = {home}/stash
}}
"""
    )
    variables = {**os.environ, **realm.environment, "KRB5_KDC_PROFILE": str(home / "krb5.conf")}
    commands = [[program("kdb5_util"), "create", "-s", "-P", "test-master-key"]]
    for name, principal in [("daemons", DAEMON), ("daemons", WEB), (user, user)]:
        commands.append([program("kadmin.local"), "addprinc", "-randkey", principal])
        commands.append([program("kadmin.local"), "ktadd", "-k", realm.keytab(name), principal])
    for command in commands:
        subprocess.run(command, env=variables, check=True, capture_output=True, timeout=30)
    with running([program("krb5kdc"), "-n"], home / "kdc.log", env=variables):
        wait_until(lambda: not socket.create_connection(("127.0.0.1", port)).close(), "the KDC")
        yield realm
