"""Rows in Parquet files, numbered in file order, and the default way to read them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.parquet as pq

from sparktf.columns.arrays import Columns, ColumnType
from sparktf.columns.feeds import Shape
from sparktf.columns.profile import Profile
from sparktf.errors import SparkTFError
from sparktf.store.location import Location

_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Part:
    file: Location
    group_rows: tuple[int, ...]


@dataclass(frozen=True)
class Table:
    parts: tuple[Part, ...]
    stored_names: Mapping[str, str]  # the user's name of each column to its name in the files

    @property
    def rows(self) -> int:
        return sum(sum(part.group_rows) for part in self.parts)

    def read_part(self, part: int) -> Iterator[Columns]:
        return self.read(part, range(len(self.parts[part].group_rows)))

    def read(self, part: int, groups: Sequence[int]) -> Iterator[Columns]:
        """Yields these row groups of one part, in order and in batches of a few megabytes."""
        location = self.parts[part].file
        with location.reading(buffered=False) as source, naming_damage(location):
            # Spark's timestamps would overflow in nanoseconds, from the year 2262 on.
            file = pq.ParquetFile(
                source, buffer_size=_BATCH_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            names = sorted(set(self.stored_names.values()))
            for group in groups:
                found = file.metadata.row_group(group)
                rows = max(1, found.num_rows * _BATCH_BYTES // max(found.total_byte_size, 1))
                for batch in file.iter_batches(min(rows, 65536), [group], names, use_threads=False):
                    yield {name: batch[stored] for name, stored in self.stored_names.items()}


@contextmanager
def naming_damage(file: Location) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise SparkTFError(
            f"{file} is damaged, or is not a Parquet file: {str(error).strip().rstrip('.')}. Write "
            "it again, move it away, or give a pattern such as folder/*.parquet."
        ) from None


@dataclass(frozen=True)
class Prepared:
    """Checked rows, ready for the workers."""

    training: Table
    validation: Table | None  # the rows marked by a validation column
    types: Mapping[str, ColumnType]
    profiles: Mapping[str, Profile]
    fingerprint: int
    block_rows: int = 1  # reading fewer consecutive rows than this would save nothing
    # For rows that come in batches: the shape that each column has in all of them.
    batch_shapes: Mapping[str, Shape] = field(default_factory=dict)
    # By column, the text labels that only a separate validation set has.
    foreign_labels: Mapping[str, frozenset[str]] = field(default_factory=dict)
    order: int = 0  # a digest of the training rows' order
    key_files: tuple[Location, ...] = ()  # with a key for each training row, if they were staged

    def validated_on(self, other: "Prepared") -> "Prepared":
        pairs = {name: (own, other.profiles[name]) for name, own in self.profiles.items()}
        return replace(
            self,
            validation=other.training,
            profiles={name: own + given for name, (own, given) in pairs.items()},
            fingerprint=self.fingerprint + other.fingerprint,
            foreign_labels={name: given.texts - own.texts for name, (own, given) in pairs.items()},
        )

    @property
    def rows(self) -> int:
        return self.training.rows + (self.validation.rows if self.validation else 0)

    @property
    def for_targets(self) -> "Prepared":
        """The data that labels and weights are read from. Only windows have a view of their own."""
        return self

    def open_shape(self, columns: Sequence[str], seen: Shape) -> Shape:
        """Returns the shape `seen`, with None for a length that later batches may change."""
        return self.batch_shapes.get(columns[0], seen) if len(columns) == 1 else seen
