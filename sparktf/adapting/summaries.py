"""What each kind of layer needs to know of its input, in pieces that can be merged.

Tasks give rows of (key, count, documents), which Spark sums by key. One task for each layer then
makes the state from the sums. Needs neither Keras nor Spark.
"""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktf.errors import SparkTFError

MOST_TOKENS = 1_000_000
# Keras keeps a vocabulary in an array that has room for the longest token in every place.
_MOST_CHARACTERS = 500_000_000
_POINTS_PER_EPSILON = 20
_SIGN = np.uint64(1 << 63)
SCHEMA = pa.schema([("key", pa.binary()), ("count", pa.int64()), ("documents", pa.int64())])


@dataclass(frozen=True)
class Summary(ABC):
    layer: str  # for messages

    @abstractmethod
    def of_batch(self, arrays: Sequence[np.ndarray]) -> Any:
        """Summarises a layer's input for one batch as a piece. `inputs.observed` gives `arrays`."""

    @abstractmethod
    def rows(self, pieces: list[Any]) -> pa.Table:
        """Turns the pieces that `of_batch` gave for some batches into rows for Spark to sum."""

    @abstractmethod
    def state(self, sums: Iterable[pa.Table]) -> dict[str, Any]: ...

    def _finite(self, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise SparkTFError(
                f"{self.layer} gets a NaN or an infinity, and cannot be adapted to that. Fill such "
                'values before it, or leave the rows out with missing="skip".'
            )
        return values.astype(np.float64)

    def _no_values(self) -> SparkTFError:
        return SparkTFError(f"{self.layer} cannot be adapted: the rows give it no value to learn.")


@dataclass(frozen=True)
class Moments(Summary):
    """The mean and the variance of a Normalization's input.

    A piece has three rows: the count, the mean and the sum of squared deviations.
    """

    input_shape: tuple[int | None, ...]
    kept_axes: tuple[int, ...]

    def of_batch(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        width = math.prod(arrays[0].shape[axis] for axis in self.kept_axes)
        last = np.moveaxis(arrays[0], self.kept_axes, range(-len(self.kept_axes), 0))
        values = self._finite(last).reshape(-1, width)
        mean = values.sum(axis=0) / max(len(values), 1)
        return np.stack([np.full(width, len(values)), mean, ((values - mean) ** 2).sum(axis=0)])

    def rows(self, pieces: list[Any]) -> pa.Table:
        return _one_row(_merged_moments((piece, 1) for piece in pieces))

    def state(self, sums: Iterable[pa.Table]) -> dict[str, Any]:
        count, mean, squares = _merged_moments(_pieces(sums))
        if not count.all():
            raise self._no_values()
        found = {"mean": mean.tolist(), "variance": (squares / count).tolist()}
        return {**found, "input_shape": self.input_shape}


@dataclass(frozen=True)
class Quantiles(Summary):
    """The boundaries of a Discretization's bins.

    A piece has two rows: ascending values, and how many of the input each stands for. Each of the
    three thinnings on the way moves a rank by at most a twentieth of `epsilon`.
    """

    bins: int
    epsilon: float

    def of_batch(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        values = self._finite(arrays[0]).ravel()
        return self._thinned([np.stack([values, np.ones_like(values)])])

    def rows(self, pieces: list[Any]) -> pa.Table:
        return _one_row(self._thinned(pieces))

    def state(self, sums: Iterable[pa.Table]) -> dict[str, Any]:
        values, weights = self._thinned([each * [[1], [times]] for each, times in _pieces(sums)])
        if not len(values):
            raise self._no_values()
        ranks = np.cumsum(weights) / weights.sum()
        boundaries = np.interp(np.arange(1, self.bins) / self.bins, ranks, values)
        return {"boundaries": boundaries.astype(np.float32).tolist()}

    def _thinned(self, pieces: list[np.ndarray]) -> np.ndarray:
        joined = np.concatenate(pieces, axis=1)
        values, weights = joined[:, np.argsort(joined[0], kind="stable")]
        points = math.ceil(_POINTS_PER_EPSILON * max(1 / self.epsilon, self.bins))
        if len(values) <= points:
            return np.stack([values, weights])
        below = np.cumsum(weights)
        kept = np.searchsorted(below, (np.arange(points) + 0.5) * below[-1] / points)
        return np.stack([values[kept], np.full(points, below[-1] / points)])


@dataclass(frozen=True)
class Tokens(Summary):
    """The counts of a lookup's tokens. The row without a key counts the documents."""

    is_text: bool
    most: int | None  # of learned tokens
    reserved: tuple[Any, ...]  # the tokens for masks and for unknown values
    with_idf: bool
    encoding: str = "utf-8"

    def of_batch(self, arrays: Sequence[np.ndarray]) -> pa.Table:
        tokens, places, documents, document_count = arrays
        counts = np.bincount(places, minlength=len(tokens))
        having = np.zeros_like(counts)
        if self.with_idf and len(tokens):
            having = np.bincount(np.unique(documents * len(tokens) + places) % len(tokens))
        keys = pa.concat_arrays([self._keys(tokens), pa.nulls(1, pa.binary())])
        return pa.table(
            [keys, np.append(counts, 0), np.append(having, document_count)], SCHEMA.names
        )

    def rows(self, pieces: list[Any]) -> pa.Table:
        return pa.concat_tables(pieces)

    def state(self, sums: Iterable[pa.Table]) -> dict[str, Any]:
        best, documents = SCHEMA.empty_table(), 0
        reserved = self._keys(np.array(self.reserved, object if self.is_text else np.int64))
        room = min(self.most or MOST_TOKENS + 1, MOST_TOKENS + 1)
        for table in sums:
            documents += pc.sum(table.filter(table["key"].is_null())["documents"]).as_py() or 0
            learned = table.drop_null()
            learned = learned.filter(pc.invert(pc.is_in(learned["key"], reserved)))
            best = pa.concat_tables([best, learned.cast(SCHEMA)])
            if len(best) > 2 * room:
                best = _commonest(best, room)
        best = _commonest(best, room)
        idf = np.log(1 + documents / (1 + best["documents"].to_numpy())).tolist()
        return {"vocabulary": self._tokens(best["key"]), "idf": idf if self.with_idf else None}

    def _keys(self, tokens: np.ndarray) -> pa.Array:
        """Encodes tokens as bytes that sort in the same order as the tokens do."""
        if self.is_text:
            return pa.array(tokens, pa.binary())
        ordered = (tokens.astype(np.int64).view(np.uint64) ^ _SIGN).astype(">u8")
        return pa.array(ordered.view("V8").tolist(), pa.binary())

    def _tokens(self, keys: pa.ChunkedArray) -> list[Any]:
        if not len(keys):
            raise self._no_values()
        if len(keys) > MOST_TOKENS:
            raise SparkTFError(
                f"{self.layer} would get a vocabulary of more than {MOST_TOKENS:,} tokens. Set its "
                "max_tokens to that or less, or use a Hashing layer."
            )
        if not self.is_text:
            ordered = np.frombuffer(b"".join(keys.to_pylist()), ">u8")
            return (ordered ^ _SIGN).astype(np.uint64).view(np.int64).tolist()
        if (longest := pc.max(pc.binary_length(keys)).as_py()) * len(keys) > _MOST_CHARACTERS:
            raise SparkTFError(
                f"{self.layer} would get {len(keys):,} tokens of up to {longest:,} bytes, which "
                "Keras cannot hold. Shorten the values, or use a Hashing layer."
            )
        try:
            return [each.decode(self.encoding) for each in keys.to_pylist()]
        except UnicodeDecodeError as error:
            raise SparkTFError(
                f"{self.layer} gets {error.object[:100]!r}, which is not {self.encoding.upper()} "
                "text. Give the layer its `encoding`, convert the column with decode(), or use a "
                "Hashing layer."
            ) from None


def _commonest(table: pa.Table, count: int) -> pa.Table:
    """Returns the rows of the `count` commonest tokens, with ties broken as Keras breaks them."""
    order = pc.sort_indices(table, [("count", "descending"), ("key", "descending")])
    return table.take(order[:count])


def _merged_moments(pieces: Iterable[tuple[np.ndarray, int]]) -> np.ndarray:
    count, mean, squares = np.zeros((3, 1))
    for (own_count, own_mean, own_squares), times in pieces:
        share = times * own_count / np.maximum(count + times * own_count, 1)
        squares = squares + times * own_squares + (own_mean - mean) ** 2 * count * share
        count, mean = count + times * own_count, mean + (own_mean - mean) * share
    return np.stack([count, mean, squares])


def _one_row(piece: np.ndarray) -> pa.Table:
    buffer = io.BytesIO()
    np.save(buffer, piece)
    return pa.table([[buffer.getvalue()], [1], [0]], schema=SCHEMA)


def _pieces(sums: Iterable[pa.Table]) -> Iterator[tuple[np.ndarray, int]]:
    """Yields each piece in the sums, with the number of tasks that found the very same."""
    for table in sums:
        for key, times in zip(table["key"].to_pylist(), table["count"].to_pylist(), strict=True):
            yield np.load(io.BytesIO(key)), times
