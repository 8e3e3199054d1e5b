"""Staged series, presented as a table with an example in each row. No window is stored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sparktf._arithmetic import ceil_div
from sparktf.batches.loading import read_rows
from sparktf.columns import arrays
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import Shape
from sparktf.columns.profile import Profile
from sparktf.staging.tables import Part, Prepared, Table
from sparktf.windows.cutting import View
from sparktf.windows.starts import Starts

_BATCH_BYTES = 4 << 20


@dataclass(frozen=True)
class WindowTable(Table):
    """A table of examples, in which each block of `starts` is a part."""

    series: Table
    starts: Starts
    view: View
    row_bytes: float

    @classmethod
    def of(cls, series: Table, starts: Starts, view: View, row_bytes: float) -> "WindowTable":
        parts = tuple(Part(series.parts[0].file, (block.count,)) for block in starts.blocks)
        return cls(parts, series.stored_names, series, starts, view, row_bytes)

    def of_starts(self, starts: Starts) -> "WindowTable":
        return self.of(self.series, starts, self.view, self.row_bytes)

    def without(self, examples: np.ndarray) -> "WindowTable":
        return self.of_starts(self.starts.without(examples))

    def load(self, view: View, starts: np.ndarray) -> tuple[Columns, np.ndarray]:
        """Reads the rows that the examples with these starts take, and says where each begins."""
        rows, firsts = view.covered(starts)
        names = {name: self.stored_names[name] for name in view.columns}
        batches = read_rows(replace(self.series, stored_names=names), rows)
        return arrays.joined([columns for _, columns in batches]), firsts

    def read(self, part: int, groups: Sequence[int]) -> Iterator[Columns]:
        starts, view = self.starts.in_block(part), self.view
        if not len(starts):
            return
        most_rows = max(1, int(_BATCH_BYTES / self.row_bytes))
        loads = ceil_div(int(starts[-1] - starts[0]) + 1, max(most_rows, view.steps))
        for some in np.array_split(starts, min(loads, len(starts))):
            rows, firsts = self.load(view, some)
            batches = ceil_div(len(firsts), max(1, most_rows // view.steps))
            for batch in np.array_split(firsts, batches):
                yield view.windows(rows, batch, view.columns)


@dataclass(frozen=True, kw_only=True)
class Windows(Prepared):
    """Examples, with the shapes that their inputs have. `for_targets` has those of their labels."""

    training: WindowTable
    validation: WindowTable | None
    labels: View
    row_profiles: Mapping[str, Profile]
    staged_rows: int
    peeking: Starts = field(repr=False)  # see `Examples`

    @property
    def for_targets(self) -> "Windows":
        return self.seen_through(self.labels)

    def seen_through(self, view: View) -> "Windows":
        profiles = {
            name: replace(profile, extents=view.extents(name, profile.extents))
            for name, profile in self.row_profiles.items()
        }
        validation = self.validation and replace(self.validation, view=view)
        training = replace(self.training, view=view)
        return replace(self, training=training, validation=validation, profiles=profiles)

    def open_shape(self, columns: Sequence[str], seen: Shape) -> Shape:
        """Shapes one column for a model that does not say: (length, 1), or (horizon,) as labels."""
        if len(columns) > 1 or self.row_profiles[columns[0]].extents:
            return seen
        view = self.training.view
        return (view.steps,) if view is self.labels else (view.steps, 1)
