"""What a model does, as plain data that can be compared with that of another process."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

# Another processor may round the same computation differently, so floats are not hashed.
_ROUNDING = 2e-6
_BLOCK = 4096
_BLOCKS_AT_ONCE = 256
_DIRECTIONS = np.random.RandomState(0).uniform(-1, 1, (_BLOCK, 2))

ATTRIBUTES = "attributes"  # the part that stands in for what no trace shows

Sketch = tuple[float, ...]  # of an array of floats: its norm, and then two projections


class Fact(NamedTuple):
    digest: str
    sketches: Sequence[Sketch]
    place: str  # for messages; it is not compared


@dataclass(frozen=True)
class Description:
    parts: dict[str, list[Fact]]  # by a name such as "train_step"
    # The values of variables, which one model may have made where another has yet to.
    values: dict[str, Fact] = field(default_factory=dict)

    def difference(self, other: "Description") -> str | None:
        """Names the first thing that differs, in the parts and variables that both have."""
        for name in (each for each in self.parts if each in other.parts):
            ours, theirs = self.parts[name], other.parts[name]
            unmatched = [first_missing(ours, theirs), first_missing(theirs, ours)]
            if places := dict.fromkeys(each.place for each in unmatched if each):
                return f"its {name}, at {' and at '.join(places)}"
        for key, fact in self.values.items():
            if key in other.values and not _are_alike(fact, other.values[key]):
                return f"the value of {fact.place}"
        return None

    @property
    def shows_all(self) -> bool:
        """Whether every step could be traced, and calls no Python."""
        return ATTRIBUTES not in self.parts

    def of_traces(self) -> "Description":
        """Returns the description of the traces alone.

        It leaves out the values and attributes, which training and a later process may change.
        """
        return Description({name: each for name, each in self.parts.items() if name != ATTRIBUTES})

    def to_json(self) -> str:
        """Returns the parts as JSON, without the values of variables."""
        return json.dumps(self.parts)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Description":
        parts = json.loads(text).items()
        return cls({name: [Fact(*each) for each in facts] for name, facts in parts})


def first_missing(facts: Sequence[Fact], others: Sequence[Fact]) -> Fact | None:
    """The first of `facts` that `others` lack, or have less often."""
    unused = defaultdict(list)
    for fact in others:
        unused[fact.digest].append(fact)
    for fact in facts:
        candidates = unused[fact.digest]
        at = next((at for at, each in enumerate(candidates) if _are_alike(fact, each)), None)
        if at is None:
            return fact
        del candidates[at]
    return None


def _are_alike(one: Fact, other: Fact) -> bool:
    if one.digest != other.digest or len(one.sketches) != len(other.sketches):
        return False
    for ours, theirs in zip(one.sketches, other.sketches, strict=True):
        gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        if gap > _ROUNDING * ours[0]:
            return False
    return True


def digest_of(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def summary_of(array: np.ndarray) -> tuple[str, list[Sketch]]:
    """A digest of all that must be equal, and a sketch of what may differ by rounding."""
    digest = hashlib.blake2b(repr((array.dtype.kind, array.shape)).encode(), digest_size=12)
    if array.dtype.kind in "OSU":
        digest.update(repr(array.tolist()).encode())
        return digest.hexdigest(), []
    flat = np.ravel(array)
    if array.dtype.kind in "biu":
        digest.update(flat.view(np.uint8).data)
        return digest.hexdigest(), []
    if array.dtype.kind == "c":
        flat = flat.view(flat.real.dtype)
    squares, projections = 0.0, np.zeros(2)
    for start in range(0, flat.size, _BLOCK * _BLOCKS_AT_ONCE):
        values = flat[start : start + _BLOCK * _BLOCKS_AT_ONCE].astype(np.float64)
        # Such as the lowest float, which masks use and whose square is no float.
        is_extreme = ~(np.abs(values) < 1e30)
        if is_extreme.any():
            digest.update(repr((np.flatnonzero(is_extreme).tolist(), values[is_extreme])).encode())
            values[is_extreme] = 0
        squares += float(np.square(values).sum())
        projections += _projected(values, first_block=start // _BLOCK)
    return digest.hexdigest(), [(squares**0.5, *projections.tolist())]


def _projected(values: np.ndarray, first_block: int) -> np.ndarray:
    if len(values) <= _BLOCK:
        return np.cos(first_block) * (values @ _DIRECTIONS[: len(values)])
    blocks = np.pad(values, (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)
    return np.cos(first_block + np.arange(len(blocks))) @ (blocks @ _DIRECTIONS)
