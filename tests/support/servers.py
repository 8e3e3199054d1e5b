"""Server programs that a test starts on loopback."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

# For JVMs that live a minute, in which the optimizing compiler costs more than it gains.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

_reservations = []


def free_port():
    """A port for a server that starts later. It stays bound here, so the kernel hands it to no
    other socket meanwhile, and a server can still listen on it, as servers set SO_REUSEADDR."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    _reservations.append(reservation)
    return reservation.getsockname()[1]


def program(name):
    path = shutil.which(name)
    assert path, f"These tests need {name}. The Makefile says where it comes from."
    return path


def wait_until(condition, what, seconds=120):
    """Returns the first true value of `condition()`. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.2)
    raise TimeoutError(f"Waited {seconds} s for {what}.")


@contextmanager
def running(command, log, tree=False, **options):
    """`tree` also ends the processes that it has started."""
    with open(log, "wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **options)
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True) if tree else ():
                child.kill()
        process.kill()
        process.wait()


def run_to_end(command, log, **options):
    """Gives what the program printed, and fails with that if the program does."""
    with running(command, log, **options) as process:
        status = process.wait()
        assert status == 0, f"Exit status {status}.\n{log.read_text()[-8000:]}"
    return log.read_text()
