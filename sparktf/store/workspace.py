"""The private directory that one job owns in the store, and the lease that shows it is in use."""

import json
import logging
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sparktf._timing import Times
from sparktf.errors import SparkTFError
from sparktf.store.failures import NotFoundError, StoreError
from sparktf.store.location import Location

_LOG = logging.getLogger("sparktf")
_NAME = re.compile(r"sparktf-job-[0-9a-f]{32}")
_LEASE = "lease"
# Long enough that neither a stalled driver nor a wrong clock loses its data.
_ABANDONED_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Workspace:
    directory: Location
    lease: Location

    @classmethod
    def named(cls, store: Location, name: str) -> "Workspace":
        return cls(store / name, store / name / _LEASE)

    @property
    def name(self) -> str:
        return self.lease.parent.name

    @property
    def store(self) -> Location:
        return self.lease.parent.parent

    @contextmanager
    def section(self) -> Iterator["Workspace"]:
        """A directory under the same lease, for one of the fits that share staged rows."""
        directory = self.directory / f"section-{uuid.uuid4().hex}"
        with _temporary(directory):
            yield Workspace(directory, self.lease)

    def read_lease(self) -> bytes | None:
        """Returns the lease, or None. It changes every few seconds while the driver lives."""
        try:
            return self.lease.read()
        except NotFoundError:
            return None

    def check_visible(self) -> None:
        """Raises if this executor cannot see the workspace.

        A local path names a different directory on each host.
        """
        # A lease that is being replaced is briefly absent on some file systems.
        for _ in range(10):
            if self.lease.exists():
                return
            time.sleep(0.1)
        raise SparkTFError(
            f"The executor on {socket.gethostname()} cannot see what the driver wrote in the "
            f"store {self.store}. Set `store` or the Spark conf spark.sparktf.store to a place "
            "that every host shares, such as HDFS, an object store or a network mount."
        )

    def is_live(self) -> bool:
        """Whether the workspace's driver still renews its lease.

        That takes the time of a few renewals, unless the driver has died on this machine.
        """
        lease = self.read_lease()
        if lease is None or _driver_has_died(lease):
            return False
        deadline = time.monotonic() + 2.5 * Times.lease_renewal
        while time.monotonic() < deadline:
            time.sleep(0.5)
            if self.read_lease() not in (lease, None):
                return True
        return False


@contextmanager
def open_workspace(store: Location) -> Iterator[Workspace]:
    """A new workspace, removed on the way out whatever happens."""
    store.make_directory(private=False)
    _clear_abandoned(store)
    workspace = Workspace.named(store, f"sparktf-job-{uuid.uuid4().hex}")
    with _temporary(workspace.directory), _renewing(workspace.lease):
        yield workspace


@contextmanager
def _renewing(lease: Location) -> Iterator[None]:
    closing = threading.Event()

    def renew(file: Location) -> None:
        holder = {"machine": machine_identity(), "pid": os.getpid(), "renewed": time.time()}
        file.write(json.dumps(holder).encode())

    def keep_renewing() -> None:
        while not closing.wait(Times.lease_renewal):
            with suppress(StoreError):
                renew(lease.briefly())

    renew(lease)
    renewer = threading.Thread(target=keep_renewing, daemon=True, name="sparktf-lease")
    renewer.start()
    try:
        yield
    finally:
        closing.set()
        renewer.join()


@contextmanager
def _temporary(directory: Location) -> Iterator[None]:
    directory.make_directory()
    try:
        yield
    finally:
        # Neither the result nor the error waits long for a store that is away.
        try:
            _remove_with_lease_last(directory.briefly())
        except StoreError as error:
            _LOG.warning("Staged data is left behind, for a later job to remove. %s", error)


def _clear_abandoned(store: Location) -> None:
    for directory in store.children():
        if not _NAME.fullmatch(directory.name):
            continue
        workspace = Workspace.named(store.briefly(), directory.name)
        with suppress(StoreError):  # it may be another user's
            lease = workspace.read_lease()
            changed = workspace.lease.modified() if lease else _last_change(workspace.directory)
            age = time.time() - (changed or time.time())
            if age > _ABANDONED_SECONDS or (lease and _driver_has_died(lease)):
                _remove_with_lease_last(workspace.directory)


def _last_change(place: Location) -> float | None:
    """Returns the latest time of change of `place` or of anything within it.

    An object store has no time for a directory.
    """
    within = map(_last_change, place.children()) if place.is_directory() else ()
    return max(filter(None, [place.modified(), *within]), default=None)


def _remove_with_lease_last(directory: Location) -> None:
    """Removes a directory, and its lease last of all.

    If that is cut short, the lease still tells a later job whether the driver has died.
    """
    lease = directory / _LEASE
    children = directory.children()
    if lease in children:
        for each in children:
            if each != lease:
                each.remove()
    directory.remove()


def _driver_has_died(lease: bytes) -> bool:
    try:
        holder = json.loads(lease)
        if holder["machine"] == machine_identity():
            os.kill(holder["pid"], 0)
    except ProcessLookupError:
        return True
    except (PermissionError, ValueError, KeyError, TypeError):
        pass
    return False


def machine_identity() -> str:
    """Returns a text that identifies this machine.

    It is equal only for processes that see the same process ids and the same network.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return " ".join([boot, *(os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "net"))])
    except OSError:
        return f"{socket.gethostname()} {uuid.getnode()}"
