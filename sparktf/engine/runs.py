"""A run's directory: its checkpoints, its log, and callbacks' files on their way to the driver.

A named run outlives its fit, in <store>/sparktf-run-<id>. Any other that its user could resume gets
a name too, and is kept if the fit fails after a checkpoint. The rest live in the fit's workspace.
"""

import json
import logging
import random
import re
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from sparktf import _options
from sparktf.errors import SparkTFError, check_format_version
from sparktf.model import locking
from sparktf.store.failures import NotFoundError, StoreError, UnavailableError
from sparktf.store.location import Location
from sparktf.store.workspace import Workspace
from sparktf.training import checkpoints

_LOG = logging.getLogger("sparktf")
FORMAT_VERSION = 3  # 1 has no "values", and 2 no "order", rows.keys or steps.json
_PREFIX = "sparktf-run-"
_UNNAMED = re.compile(_PREFIX + r"unnamed-(\d{8})-[0-9a-f]{12}")
_UNNAMED_DAYS = 7
# Stores have no locks. Of two fits that claim a run at once, the one that wrote first sees the
# other's claim after this long.
_CLAIM_SECONDS = 0.3


@dataclass(frozen=True)
class Run:
    directory: Location
    name: str | None  # the user's
    outlives_failure: bool = False
    is_resumed: bool = False  # whether an earlier fit has left checkpoints
    other_owner: str | None = None  # of the directory, if that is not this user

    @property
    def outbox(self) -> Location:
        return self.directory / "outbox"

    @property
    def adapted(self) -> Location:
        return self.directory / "adapted.json"

    @property
    def row_keys(self) -> Location:
        return self.directory / "rows.keys"

    def settle(self, identity: Mapping[str, Any], seed: int | None) -> int:
        """Records what the run is, or checks it against the record. Returns the run's seed."""
        # From where Keras draws its own, so that keras.utils.set_random_seed fixes this one too.
        with locking.lock:
            drawn = random.randrange(2**31) if seed is None else seed
        self.outbox.make_directory()
        file = self.directory / "run.json"
        now = json.loads(json.dumps({**identity, "seed": drawn}))
        if not checkpoints.files_in(self.directory) or not file.exists():
            file.write(json.dumps({"format_version": FORMAT_VERSION, **now}).encode())
            return drawn
        before = json.loads(file.read())
        check_format_version(f"The run {self.name!r}", before["format_version"], FORMAT_VERSION)
        if before.get("values") != now.get("values"):
            now.pop("order", None)  # other rows have another order too
        differences = [
            _difference(key, before[key], now[key])
            for key in now
            if before.get(key, now[key]) != now[key] and (key != "seed" or seed is not None)
        ]
        if differences:
            raise self.cannot_resume(", ".join(differences))
        return before["seed"]

    def recorded(self) -> dict[str, Any]:
        """Returns what `settle` has recorded of the run that this fit resumes, if any."""
        file = self.directory / "run.json"
        return json.loads(file.read()) if self.is_resumed and file.exists() else {}

    def cannot_resume(self, begun_with: str) -> SparkTFError:
        return SparkTFError(
            f"The run {self.name!r} began with {begun_with}, so this fit cannot resume it. Choose "
            f"another run_id, or remove {self.directory} to start again."
        )

    def keep_log(self, lines: Iterable[str]) -> None:
        """Adds a file with one fit's output to a named run."""
        text = "".join(f"{line}\n" for line in lines)
        if self.name is not None and text:
            with suppress(StoreError):
                name = time.strftime("log-%Y%m%d-%H%M%S.txt", time.gmtime())
                (self.directory.briefly() / name).write(text.encode())


def _difference(key: str, before: Any, now: Any) -> str:
    name = key.partition(" ")[0]
    if name == "values":
        return "other values in its rows"
    if name == "order":
        return "its rows in another order (sort them, to have one that lasts)"
    is_digest = name in ("model", "preprocess", "KerasModel")
    return f"another {name}" if is_digest else f"{key}={before} (now {now})"


def open_run(
    workspace: Workspace, run_id: str | None, resumable: bool
) -> AbstractContextManager[Run]:
    """Returns a context that gives the fit its Run: named, unnamed or within the workspace.

    `resumable` says whether the user has a way to give a `run_id` to a second try.
    """
    if run_id is not None:
        return _named_run(workspace, run_id)
    if resumable:
        return _unnamed_run(workspace)
    return nullcontext(Run(workspace.directory / "run", None))


@contextmanager
def _named_run(workspace: Workspace, run_id: str) -> Iterator[Run]:
    _options.run_id(run_id)
    directory = workspace.store / f"{_PREFIX}{run_id}"
    directory.make_directory()
    owner = directory / "owner"
    live = SparkTFError(
        f"The run {run_id!r} is live: another fit is using it. Wait for that one to end, or choose "
        "another run_id."
    )
    # To tell whether a driver on another host lives takes seconds, in which another fit may come.
    last_owner = _owner_of(directory)
    if _is_in_use(directory) or _owner_of(directory) != last_owner:
        raise live
    owner.write(workspace.name.encode())
    time.sleep(_CLAIM_SECONDS)
    if owner.read().decode() != workspace.name:
        raise live
    earlier = checkpoints.files_in(directory)
    try:
        (directory / "unclaimed").remove_file()
        other = _other_owner(directory, owner) if earlier else None
        yield Run(directory, run_id, True, is_resumed=bool(earlier), other_owner=other)
    except Exception as error:
        if _may_have_checkpoint(directory, besides=earlier):
            _advise(error, f"The last checkpoint is kept in {directory}. Fit again to resume.")
        raise
    finally:
        with suppress(StoreError):
            owner.briefly().remove_file()


@contextmanager
def _unnamed_run(workspace: Workspace) -> Iterator[Run]:
    _clear_unclaimed(workspace.store)
    run_id = f"unnamed-{date.today():%Y%m%d}-{uuid.uuid4().hex[:12]}"
    directory, is_kept = workspace.store / f"{_PREFIX}{run_id}", False
    try:
        directory.make_directory()
        (directory / "owner").write(workspace.name.encode())
        (directory / "unclaimed").write(b"")
        _LOG.info('If this driver dies, run_id="%s" resumes the fit.', run_id)
        yield Run(directory, None, outlives_failure=True)
    except Exception as error:
        if is_kept := _may_have_checkpoint(directory) and not _is_pruning(error):
            _advise(
                error,
                f"The last checkpoint is kept for {_UNNAMED_DAYS} days in {directory}. To resume "
                f'from it, fit again with run_id="{run_id}".',
            )
        raise
    finally:
        with suppress(StoreError):
            (directory / "owner" if is_kept else directory).briefly().remove()


def _is_pruning(error: Exception) -> bool:
    """Tells whether Optuna has given up the trial with this error. Nobody resumes such a trial."""
    return isinstance(error, getattr(sys.modules.get("optuna"), "TrialPruned", ()))


def _other_owner(directory: Location, own_file: Location) -> str | None:
    """Returns the owner of `directory`, or None if that is this user.

    The new `own_file` shows who this user is to the store, also where a mount maps the users.
    """
    found = directory.owner()
    return None if found == own_file.owner() else found


def _owner_of(directory: Location) -> str | None:
    """Returns the name of the workspace whose fit has claimed this run, if any."""
    try:
        return (directory / "owner").read().decode()
    except NotFoundError:
        return None


def _is_in_use(directory: Location) -> bool:
    owner = _owner_of(directory)
    return owner is not None and Workspace.named(directory.parent, owner).is_live()


def _may_have_checkpoint(directory: Location, besides: Iterable[Location] = ()) -> bool:
    try:
        return bool(set(checkpoints.files_in(directory.briefly())) - set(besides))
    except UnavailableError:
        return True
    except StoreError:
        return False


def _advise(error: Exception, advice: str) -> None:
    if isinstance(error, SparkTFError):
        error.args = (f"{error}\n\n{advice}",)
    else:
        _LOG.warning("%s", advice)


def _clear_unclaimed(store: Location) -> None:
    """Removes the unnamed runs that nobody has resumed in time."""
    oldest = date.today() - timedelta(days=_UNNAMED_DAYS)
    for directory in store.children():
        match = _UNNAMED.fullmatch(directory.name)
        if not match or match[1] >= f"{oldest:%Y%m%d}":
            continue
        with suppress(StoreError):  # it may be another user's
            files = directory.briefly().children()
            if directory / "unclaimed" not in files:
                continue
            changed = max(file.modified() or time.time() for file in files)
            if date.fromtimestamp(changed) < oldest and not _is_in_use(directory):
                directory.briefly().remove()
