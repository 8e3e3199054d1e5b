"""At which rows examples start. Pure arithmetic on the flags of sorted rows.

All of it is kept compressed, and worked on a block at a time, so a billion rows fit the driver. The
blocks do not follow Spark's partitions, so the same rows always give the same examples.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparktf.windows.boundaries import (
    HELD_OUT,
    LACKS_FEATURE,
    LACKS_TARGET,
    NEW_SERIES,
    NEW_STRETCH,
)

BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Flags:
    """A byte for each row, with the bits that `boundaries` names."""

    pieces: tuple[tuple[int, bytes], ...]  # each one's rows, and its compressed bytes

    @classmethod
    def of(cls, flags: np.ndarray) -> "Flags":
        return cls(((len(flags), zlib.compress(flags.tobytes(), 1)),))

    @classmethod
    def joined(cls, parts: Iterable["Flags"]) -> "Flags":
        return cls(tuple(piece for each in parts for piece in each.pieces))

    @property
    def rows(self) -> int:
        return int(self._bounds[-1])

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.cumsum([0, *(rows for rows, _ in self.pieces)])

    def between(self, start: int, stop: int) -> np.ndarray:
        first, end = np.searchsorted(self._bounds, [start + 1, stop])
        content = b"".join(zlib.decompress(each) for _, each in self.pieces[first - 1 : end])
        return np.frombuffer(content, np.uint8)[start - self._bounds[first - 1] :][: stop - start]

    def blocks(self, extra: int = 0) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each block's first row, and its flags with those of `extra` more rows."""
        for start in range(0, self.rows, BLOCK_ROWS):
            yield start, self.between(start, start + BLOCK_ROWS + extra)

    def with_start(self, bits: int) -> "Flags":
        """Replaces the bits for whether the first row begins a series or a stretch."""
        flags = self.between(0, self.pieces[0][0]).copy()
        flags[0] = flags[0] & ~np.uint8(NEW_SERIES | NEW_STRETCH) | bits
        return Flags(Flags.of(flags).pieces + self.pieces[1:])

    def first_stretch(self) -> int:
        """Counts the rows before the first gap or the second series."""
        for start, flags in self.blocks(extra=1):
            if len(later := np.flatnonzero(flags[1:] & NEW_STRETCH)):
                return start + int(later[0]) + 1
        return self.rows

    def checksum(self) -> int:
        checksum = 0
        for _, flags in self.blocks():
            checksum = zlib.crc32(flags.tobytes(), checksum)
        return checksum

    def with_ends_held_out(self, fraction: float) -> "Flags":
        """Marks that fraction of each series' rows, at its end."""
        starts = np.concatenate(
            [at + np.flatnonzero(own & NEW_SERIES) for at, own in self.blocks()]
        )
        ends = np.append(starts[1:], self.rows)
        first_held = ends - np.round((ends - starts) * fraction).astype(np.int64)

        def marked(start: int, flags: np.ndarray) -> Flags:
            rows = start + np.arange(len(flags))
            is_held = rows >= first_held[np.searchsorted(starts, rows, "right") - 1]
            return Flags.of(flags | is_held * np.uint8(HELD_OUT))

        return Flags.joined(marked(start, flags) for start, flags in self.blocks())


@dataclass(frozen=True)
class Block:
    """The rows of one block at which examples start, as compressed bits."""

    count: int
    bits: bytes

    @classmethod
    def of(cls, is_chosen: np.ndarray) -> "Block":
        count = int(np.count_nonzero(is_chosen))
        return cls(count, zlib.compress(np.packbits(is_chosen).tobytes(), 1) if count else b"")

    @property
    def places(self) -> np.ndarray:
        packed = np.frombuffer(zlib.decompress(self.bits) if self.count else b"", np.uint8)
        return np.flatnonzero(np.unpackbits(packed))

    def without(self, places: np.ndarray) -> "Block":
        if not len(places):
            return self
        is_chosen = np.zeros(BLOCK_ROWS, bool)
        is_chosen[self.places] = True
        is_chosen[places] = False
        return Block.of(is_chosen)


@dataclass(frozen=True)
class Starts:
    """The first row of each of some examples, which are numbered in the order of those rows."""

    blocks: tuple[Block, ...]

    @property
    def count(self) -> int:
        return sum(block.count for block in self.blocks)

    def in_block(self, number: int) -> np.ndarray:
        return number * BLOCK_ROWS + self.blocks[number].places

    def of(self, examples: np.ndarray) -> np.ndarray:
        """Gives the first rows of the examples with these ascending numbers."""
        found = [self.in_block(number)[own] for number, own in self._by_block(examples)]
        return np.concatenate([np.empty(0, np.int64), *found])

    def without(self, examples: np.ndarray) -> "Starts":
        blocks = list(self.blocks)
        for number, own in self._by_block(examples):
            blocks[number] = blocks[number].without(blocks[number].places[own])
        return Starts(tuple(blocks))

    def __sub__(self, others: "Starts") -> "Starts":
        pairs = zip(self.blocks, others.blocks, strict=True)
        return Starts(tuple(own.without(other.places) for own, other in pairs))

    def _by_block(self, examples: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each block that has some of these examples, with their numbers within it."""
        bounds = np.cumsum([0, *(block.count for block in self.blocks)])
        cuts = np.searchsorted(examples, bounds)
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            yield number, examples[cuts[number] : cuts[number + 1]] - bounds[number]


@dataclass(frozen=True)
class Examples:
    training: Starts  # none of their labels is held out
    validation: Starts  # all of their labels are
    peeking: Starts  # the training examples that have a held-out row among their inputs
    incomplete: int  # how many were left out for a missing value
    longest: int  # the rows of the longest stretch

    @classmethod
    def among(cls, flags: Flags, length: int, horizon: int, stride: int) -> "Examples":
        """Finds the examples. With a `horizon` of 0, their inputs' rows count as their labels'."""
        span = length + horizon
        labels = (length, span) if horizon else (0, length)
        training, validation, peeking = [], [], []
        incomplete = longest = before = 0
        for _, block in flags.blocks(extra=span - 1):
            places = _places_in_stretch(block[:BLOCK_ROWS], before)
            before, longest = int(places[-1]) + 1, max(longest, int(places.max()) + 1)
            count = max(len(block) - span + 1, 0)
            fits = (places[:count] % stride == 0) & (
                _counts(block, NEW_STRETCH, 1, span, count) == 0
            )
            lacking = _counts(block, LACKS_FEATURE, 0, length, count)
            lacking += _counts(block, LACKS_TARGET, *labels, count)
            incomplete += int(np.count_nonzero(fits & (lacking > 0)))
            fits &= lacking == 0
            held = _counts(block, HELD_OUT, *labels, count)
            trains = fits & (held == 0)
            training.append(Block.of(trains))
            validation.append(Block.of(fits & (held == labels[1] - labels[0])))
            peeking.append(Block.of(trains & (_counts(block, HELD_OUT, 0, length, count) > 0)))
        starts = [Starts(tuple(each)) for each in (training, validation, peeking)]
        return cls(starts[0], starts[1], starts[2], incomplete, longest)


def ending_windows(flags: np.ndarray, length: int) -> np.ndarray:
    """Finds the rows that end a window with no gap and no missing feature."""
    count = max(len(flags) - length + 1, 0)
    faults = _counts(flags, NEW_STRETCH, 1, length, count)
    faults += _counts(flags, LACKS_FEATURE, 0, length, count)
    return np.flatnonzero(faults == 0) + length - 1


def _places_in_stretch(flags: np.ndarray, before: int) -> np.ndarray:
    """Numbers the rows within their stretches. The first stretch has had `before` rows already."""
    rows = np.arange(len(flags))
    return rows - np.maximum.accumulate(np.where(flags & NEW_STRETCH, rows, -before))


def _counts(flags: np.ndarray, bit: int, low: int, high: int, count: int) -> np.ndarray:
    """Counts the rows with `bit` in `flags[row + low : row + high]`, for the first `count` rows."""
    has_bit = (flags & bit) != 0
    if not has_bit.any():
        return np.zeros(count, np.int32)
    sums = np.zeros(len(flags) + 1, np.int32)
    np.cumsum(has_bit, out=sums[1:])
    return sums[high : high + count] - sums[low : low + count]
