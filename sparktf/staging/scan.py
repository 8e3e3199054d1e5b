"""One task's pass over its rows: checks them, profiles them and, for staging, writes them."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparktf._arithmetic import ceil_div
from sparktf.columns import fingerprints
from sparktf.columns.arrays import Columns
from sparktf.columns.missing import MissingRule
from sparktf.columns.profile import Profile
from sparktf.staging import encodings
from sparktf.staging.tables import Part
from sparktf.store.location import Location

# Small row groups let a reader with little memory mix rows from many places.
_GROUP_BYTES = 2 << 20
_FILE_BYTES = 64 << 20


@dataclass
class Findings:
    training: list[Part] = field(default_factory=list)
    validation: list[Part] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)
    arrow_types: dict[str, pa.DataType] = field(default_factory=dict)
    missing: Counter[str] = field(default_factory=Counter)
    skipped: int = 0
    fingerprint: int = 0
    # Of the training rows.
    order: fingerprints.Order = field(default_factory=fingerprints.Order)
    key_files: list[Location] = field(default_factory=list)

    def absorb(self, later: "Findings") -> None:
        self.training += later.training
        self.validation += later.validation
        self.arrow_types |= later.arrow_types
        self.missing += later.missing
        self.skipped += later.skipped
        self.fingerprint += later.fingerprint
        self.order = self.order.followed_by(later.order)
        self.key_files += later.key_files
        self.add_profiles(later.profiles)

    def add_profiles(self, profiles: Mapping[str, Profile]) -> None:
        for name, profile in profiles.items():
            self.profiles[name] = (
                self.profiles[name] + profile if name in self.profiles else profile
            )


@dataclass(frozen=True)
class Scan:
    stored_names: Mapping[str, str]
    rule: MissingRule | None  # None takes the rows as they are, without checks or profiles
    validation_col: str | None = None
    destination: Location | None = None
    encode: Callable[[pa.Array], pa.Array] | None = None
    targets: tuple[str, ...] = ()
    compresses: bool = False

    def run(self, batches: Iterable[Columns]) -> Findings:
        found, keys = Findings(), list[np.ndarray]()
        training, validation = _Writer(self), _Writer(self)
        for columns in batches:
            if self.rule is not None:
                columns = _complete_rows(columns, self.rule, found)
                if found.missing and self.rule.mode != "skip":
                    continue  # the job will fail, and only the full count is still wanted
                found.add_profiles(
                    {n: Profile.of(columns[n], n in self.targets) for n in self.stored_names}
                )
                own_keys = fingerprints.keys_of(columns)
                found.fingerprint += fingerprints.of_keys(own_keys)
                if self.validation_col is not None:
                    own_keys = own_keys[~np.asarray(columns[self.validation_col], bool)]
                found.order = found.order.followed_by(fingerprints.Order.of(own_keys))
                if self.destination is not None:
                    keys.append(own_keys)
            found.arrow_types = {name: columns[name].type for name in self.stored_names}
            if self.validation_col is not None:
                held_out = columns[self.validation_col]
                validation.add(_filter(columns, held_out))
                columns = _filter(columns, pc.invert(held_out))
            training.add(columns)
        found.training, found.validation = training.finish(), validation.finish()
        if self.destination is not None and keys:
            found.key_files = [self.destination / f"{uuid.uuid4().hex}.keys"]
            found.key_files[0].write(np.concatenate(keys).tobytes())
        return found

    def enforce_rule(self, found: Findings) -> None:
        """Raises if rows have missing values that the rule does not allow.

        Call it once the findings of all tasks are in, so that the error has the full count.
        """
        if self.rule is not None:
            self.rule.enforce(found.missing)


def _complete_rows(columns: Columns, rule: MissingRule, found: Findings) -> Columns:
    """Returns the rows that lack no value, and counts the others in `found`."""
    complete, counts = rule.inspect(columns)
    if complete is None:
        return columns
    found.missing.update(counts)
    found.skipped += int((~complete).sum())
    return _filter(columns, pa.array(complete))


def _filter(columns: Columns, keep: pa.Array) -> Columns:
    return {name: array.filter(keep) for name, array in columns.items()}


class _Writer:
    """Writes batches to Parquet files.

    It holds a file's rows until the file is written: Spark gives them once, and a write may fail.
    """

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        self._parts: list[Part] = []

    def add(self, columns: Columns) -> None:
        if self._scan.destination is None:
            return
        names, encode = self._scan.stored_names, self._scan.encode or (lambda array: array)
        batch = pa.record_batch([encode(columns[name]) for name in names], list(names.values()))
        if batch.num_rows:
            self._pending.append(batch)
            self._pending_bytes += batch.nbytes
        if self._pending_bytes >= _FILE_BYTES:
            self._write_file()

    def finish(self) -> list[Part]:
        self._write_file()
        return self._parts

    def _write_file(self) -> None:
        if self._scan.destination is None or not self._pending:
            return
        groups = list(_row_groups(self._pending))
        # A name of its own for each try of a task: only the one that Spark accepts is read.
        file = self._scan.destination / f"{uuid.uuid4().hex}.parquet"
        file.write_with(partial(_write_parquet, groups, self._scan.compresses))
        self._parts.append(Part(file, tuple(group.num_rows for group in groups)))
        self._pending, self._pending_bytes = [], 0


def _row_groups(batches: list[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yields row groups of about `_GROUP_BYTES`: small batches are joined, large ones cut."""
    joined, size = [], 0
    for batch in batches:
        joined.append(batch)
        size += batch.nbytes
        if size >= _GROUP_BYTES or batch is batches[-1]:
            table = pa.Table.from_batches(joined)
            step = ceil_div(table.num_rows, max(1, round(size / _GROUP_BYTES)))
            yield from (table.slice(start, step) for start in range(0, table.num_rows, step))
            joined, size = [], 0


def _write_parquet(groups: list[pa.Table], compresses: bool, sink: IO[bytes]) -> None:
    options = encodings.compact(groups[0]) if compresses else encodings.QUICK
    with pq.ParquetWriter(sink, groups[0].schema, write_statistics=False, **options) as writer:
        for group in groups:
            writer.write_table(group, row_group_size=group.num_rows)
