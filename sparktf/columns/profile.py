"""What one pass over a column reveals, so that bad data is refused before any worker starts."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktf.columns import arrays
from sparktf.columns.arrays import Extents

MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Profile:
    extents: Extents
    size: int  # bytes in Arrow's layout, reckoned so that partitioning makes no difference
    sparse: bool
    # The smallest and the largest finite value, and one that is not whole. None where none exists.
    low: float | None = None
    high: float | None = None
    fraction: float | None = None
    has_nulls: bool = False
    texts: frozenset[str] = frozenset()  # of a label column; cut off just above MOST_CLASSES

    @classmethod
    def of(cls, array: pa.Array, is_target: bool = False) -> "Profile":
        profile = replace(cls._of_values(array), has_nulls=bool(array.null_count))
        if is_target and array.type in (pa.string(), pa.large_string()):
            return replace(profile, texts=frozenset(array.unique().to_pylist()))
        return profile

    @classmethod
    def _of_values(cls, array: pa.Array) -> "Profile":
        values, levels = arrays.unnest(array)
        size = 8 * sum(map(len, levels))
        shape = arrays.extents(array), arrays.has_sparse_rows(array)
        if not (pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type)):
            size += 8 * len(values) + (pc.sum(pc.binary_length(values)).as_py() or 0)
            return cls(shape[0], size, shape[1])
        size += len(values) * (
            12 if arrays.is_vector(array) else max(values.type.bit_width // 8, 1)
        )
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.float64())
        return cls(
            shape[0], size, shape[1], *_range(values.drop_null().to_numpy(zero_copy_only=False))
        )

    def __add__(self, other: "Profile") -> "Profile":
        both = (self, other)
        pairs = zip(self.extents, other.extents, strict=True)
        return Profile(
            tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs),
            self.size + other.size,
            self.sparse or other.sparse,
            min((each.low for each in both if each.low is not None), default=None),
            max((each.high for each in both if each.high is not None), default=None),
            other.fraction if self.fraction is None else self.fraction,
            self.has_nulls or other.has_nulls,
            self.texts if len(self.texts) > MOST_CLASSES else self.texts | other.texts,
        )

    @property
    def samples(self) -> np.ndarray:
        """A few of the column's values. If a dtype can hold these, it can hold the column."""
        return np.array([each for each in (self.low, self.high, self.fraction) if each is not None])


def _range(values: np.ndarray) -> tuple[float | None, float | None, float | None]:
    if not len(values):
        return None, None, None
    low, high = values.min(), values.max()
    if values.dtype.kind != "f":
        return int(low), int(high), None
    if not (np.isfinite(low) and np.isfinite(high)):
        return _range(values[np.isfinite(values)])
    for candidates in (values[:64], values):  # most float columns show a fraction at once
        fractions = candidates[candidates != np.floor(candidates)]
        if len(fractions):
            return float(low), float(high), float(fractions[0])
    return float(low), float(high), None
