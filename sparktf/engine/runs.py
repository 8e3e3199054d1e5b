"""A run's directory: its checkpoints, its log, and callbacks' files on their way to the driver.

A named run outlives its fit, in <store>/sparktf-run-<id>. Any other lives in the fit's workspace.
"""

import json
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sparktf import _options
from sparktf.errors import SparkTFError, check_format_version
from sparktf.store.location import Location, StoreError
from sparktf.store.workspace import Workspace

FORMAT_VERSION = 1
# Stores have no locks. Of two fits that claim a run at once, the one that wrote first sees the
# other's claim after this long.
_CLAIM_SECONDS = 0.3


@dataclass(frozen=True)
class Run:
    directory: Location
    name: str | None

    @property
    def outbox(self) -> Location:
        return self.directory / "outbox"

    def settle(self, identity: Mapping[str, Any], seed: int | None) -> int:
        """Records what the run is, or checks it against the record. Returns the run's seed."""
        # From where Keras draws its own, so that keras.utils.set_random_seed fixes this one too.
        drawn = random.randrange(2**31) if seed is None else seed
        self.outbox.make_directory()
        file = self.directory / "run.json"
        now = json.loads(json.dumps({**identity, "seed": drawn}))
        if not self._has_checkpoint() or not file.exists():
            file.write(json.dumps({"format_version": FORMAT_VERSION, **now}).encode())
            return drawn
        before = json.loads(file.read())
        check_format_version(f"The run {self.name!r}", before["format_version"], FORMAT_VERSION)
        differences = [
            _difference(key, before[key], now[key])
            for key in now
            if before.get(key, now[key]) != now[key] and (key != "seed" or seed is not None)
        ]
        if differences:
            raise SparkTFError(
                f"The run {self.name!r} began with {', '.join(differences)}, so this fit cannot "
                f"resume it. Choose another run_id, or remove {self.directory} to start again."
            )
        return before["seed"]

    def keep_log(self, lines: Iterable[str]) -> None:
        """Adds a file with one fit's output to a named run."""
        text = "".join(f"{line}\n" for line in lines)
        if self.name is not None and text:
            with suppress(StoreError):
                name = time.strftime("log-%Y%m%d-%H%M%S.txt", time.gmtime())
                (self.directory / name).write(text.encode())

    def _has_checkpoint(self) -> bool:
        return any(file.name.startswith("checkpoint-") for file in self.directory.children())


def _difference(key: str, before: Any, now: Any) -> str:
    name = key.partition(" ")[0]
    is_digest = name in ("model", "preprocess")
    return f"another {name}" if is_digest else f"{key}={before} (now {now})"


@contextmanager
def open_run(workspace: Workspace, run_id: str | None) -> Iterator[Run]:
    if run_id is None:
        yield Run(workspace.directory / "run", None)
        return
    _options.run_id(run_id)
    directory = workspace.store / f"sparktf-run-{run_id}"
    directory.make_directory()
    owner, own_name = directory / "owner", workspace.name.encode()
    live = SparkTFError(
        f"The run {run_id!r} is live: another fit is using it. Wait for that one to end, or choose "
        "another run_id."
    )
    if owner.exists() and Workspace.named(workspace.store, owner.read().decode()).is_live():
        raise live
    owner.write(own_name)
    time.sleep(_CLAIM_SECONDS)
    if owner.read() != own_name:
        raise live
    try:
        yield Run(directory, run_id)
    finally:
        with suppress(StoreError):
            owner.remove()
