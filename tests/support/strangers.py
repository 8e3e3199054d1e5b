"""Clients without the key, who call every port of a job's processes for as long as it runs.

The job's processes are those with MARK in their environment. Run as a file, this is one client.
"""

import os
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

MARK = "SPARKTF_TEST_JOB"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_LISTENING = "0A"


def answer_of(host, port):
    """gRPC answers a preface with its settings, and a proxy grants a tunnel."""
    for message in (_PREFACE, f"CONNECT {host}:{port} HTTP/1.0\r\n\r\n".encode()):
        try:
            with socket.create_connection((host, port), 0.5) as connection:
                connection.sendall(message)
                reply = connection.recv(64)
        except ConnectionRefusedError:
            return "closed"
        except OSError:
            continue
        if reply[3:4] == b"\x04" or b" 200" in reply:
            return "served"
    return "turned away"


def listening_ports(process):
    folder = Path("/proc", str(process))
    held = {os.path.basename(os.path.realpath(each)) for each in (folder / "fd").iterdir()}
    tables = [each.read_text().splitlines()[1:] for each in folder.glob("net/tcp*")]
    rows = [line.split() for table in tables for line in table]
    own = [row for row in rows if row[3] == _LISTENING and f"socket:[{row[9]}]" in held]
    return {int(row[1].rpartition(":")[2], 16) for row in own}


def _ports_of_job(mark):
    ports = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or has closed a file
            is_ours = b"sparktf.cluster" in (folder / "cmdline").read_bytes()
            if is_ours and f"{MARK}={mark}".encode() in (folder / "environ").read_bytes():
                ports |= listening_ports(folder.name)
    return ports


@contextmanager
def calling(mark, clients):
    """Gives a Counter of the answers. Each client is a prefix for its command, and its hosts."""
    answers, is_over = Counter(), threading.Event()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": "/"}
    # Another user may be unable to read the tests' Python and files.
    program = ["/usr/bin/env", "PATH=/usr/local/bin:/usr/bin", "python3", "-I", "-c"]
    program.append(Path(__file__).read_text())
    started = [subprocess.Popen([*prefix, *program, *hosts], **pipes) for prefix, hosts in clients]

    def call():
        while not is_over.wait(0.05):
            ports = _ports_of_job(mark)
            for client in started:
                print(*ports, file=client.stdin, flush=True)
            for client in started:
                answers.update(filter(None, client.stdout.readline().strip().split(",")))

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    try:
        yield answers
    finally:
        is_over.set()
        thread.join()
        for client in started:
            client.communicate()
    assert [client.returncode for client in started] == [0] * len(started)


def on_this_host():
    """One client, which is another user where the tests can be one."""
    return [(AS_NOBODY if os.geteuid() == 0 else [], ["127.0.0.1", "127.0.0.2", "::1"])]


if __name__ == "__main__":
    for line in sys.stdin:
        found = [answer_of(host, int(port)) for host in sys.argv[1:] for port in line.split()]
        print(",".join(found), flush=True)
