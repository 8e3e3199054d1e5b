"""A table less some of its rows, without a copy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparktf.columns.arrays import Columns, row_count
from sparktf.staging.tables import Table


@dataclass(frozen=True)
class ThinnedTable(Table):
    whole: Table
    left_out: Mapping[tuple[int, int], np.ndarray]  # by part and row group, the places in that

    @classmethod
    def of(cls, whole: Table, rows: np.ndarray) -> "ThinnedTable":
        """Leaves rows out of `whole`. `rows` are their ascending numbers."""
        parts, left_out, first = [], {}, 0
        for number, part in enumerate(whole.parts):
            sizes = []
            for group, size in enumerate(part.group_rows):
                low, high = np.searchsorted(rows, [first, first + size])
                if high > low:
                    left_out[number, group] = rows[low:high] - first
                sizes.append(size - int(high - low))
                first += size
            parts.append(replace(part, group_rows=tuple(sizes)))
        return cls(tuple(parts), whole.stored_names, whole, left_out)

    def read(self, part: int, groups: Sequence[int]) -> Iterator[Columns]:
        sizes = self.whole.parts[part].group_rows
        masks = [np.ones(sizes[group], bool) for group in groups]
        for group, mask in zip(groups, masks, strict=True):
            mask[self.left_out.get((part, group), [])] = False
        remaining = np.concatenate(masks)
        for columns in self.whole.read(part, groups):
            kept, remaining = np.split(remaining, [row_count(columns)])
            if kept.any():
                yield {name: array.filter(pa.array(kept)) for name, array in columns.items()}
