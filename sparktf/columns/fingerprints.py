"""Hashes rows, to tell whether a run has the rows that it began with, and in which order.

A hash depends on the values alone: not on whether a column holds floats or doubles, arrays, or
dense or sparse Vectors. Numbers count with 12 bits of their mantissa, since an earlier stage of a
Pipeline may round differently from run to run. Named runs store it, so a change needs a new format.
"""

import zlib
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktf.columns import arrays
from sparktf.columns.arrays import Columns

KEY_TYPE = np.dtype("<u8")
_IGNORED_BITS = 11
_HALF = np.uint64(32)


@dataclass(frozen=True)
class Order:
    """Tells sequences of rows apart, whatever their partitions."""

    rows: int = 0
    total: int = 0
    digest: int = 0  # the sum of each row's hash times its place

    @classmethod
    def of(cls, keys: np.ndarray) -> "Order":
        places = np.arange(len(keys), dtype=np.uint64)
        return cls(len(keys), of_keys(keys), int((keys >> _HALF) @ places))

    def followed_by(self, later: "Order") -> "Order":
        digest = (self.digest + later.digest + self.rows * later.total) % 2**64
        return Order(self.rows + later.rows, self.total + later.total, digest)


def of_keys(keys: np.ndarray) -> int:
    """Returns the fingerprint of the rows that have these keys.

    The fingerprints of several batches add up to that of all their rows.
    """
    return int((keys >> _HALF).sum())


def keys_of(columns: Columns) -> np.ndarray:
    """Returns a 64-bit key for each row.

    Its high half is the row's hash. Its low half is a hash of the exact values, to break ties.
    """
    hashes = np.zeros((2, arrays.row_count(columns)), np.uint32)
    for array in columns.values():
        hashes = _scrambled(hashes + _row_sums(array))
    return (hashes[0].astype(KEY_TYPE) << _HALF) | hashes[1]


def _row_sums(array: pa.Array) -> np.ndarray:
    """Sums, for each row, its values' two codes, each times a factor for the value's place.

    A zero adds nothing.
    """
    values, levels = arrays.unnest(array)
    both = _codes(values)
    if not levels:
        return np.stack(both)
    ends = np.arange(len(array) + 1)
    for lengths in levels:
        ends = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])[ends]
    counts, is_sparse = np.diff(ends), arrays.has_sparse_rows(array)
    if len(values) and counts.min() == counts.max() and not is_sparse:
        factors = _factors(np.arange(counts[0]))
        return np.stack([np.einsum("rv,v->r", x.reshape(len(array), -1), factors) for x in both])
    factors = _factors(arrays.positions(array, counts))
    sums = np.zeros((2, len(values) + 1), np.uint32)
    for codes, running in zip(both, sums, strict=True):
        np.cumsum(codes * factors, dtype=np.uint32, out=running[1:])
    return np.diff(sums[:, ends])


def _codes(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns two 32-bit codes for each value: one that allows for rounding, and an exact one."""
    if not (pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type)):
        texts = [text or b"" for text in pc.cast(values, pa.large_binary()).to_pylist()]
        sums = zlib.crc32, zlib.adler32
        first, second = (np.array(list(map(each, texts, repeat(0))), np.uint32) for each in sums)
        return first, second
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    given = values.to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        numbers = given.astype(np.float32)
    numbers += 0  # so that -0.0 is 0.0
    bits = numbers.view(np.uint32)
    is_whole = given.dtype.kind in "iuM"  # ids and times have more bits than a float32
    return bits >> _IGNORED_BITS, given.astype(np.int64).astype(np.uint32) if is_whole else bits


def _factors(places: np.ndarray) -> np.ndarray:
    return _scrambled(places.astype(np.uint32) + np.uint32(1)) | np.uint32(1)


def _scrambled(words: np.ndarray) -> np.ndarray:
    """Mixes the bits of each word, with MurmurHash3's last step."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        words = (words ^ (words >> shift)) * np.uint32(factor)
    return words ^ (words >> 16)
