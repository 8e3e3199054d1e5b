"""How columns become a tensor. Training, evaluation and prediction all go through here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparktf.columns import arrays
from sparktf.columns.arrays import ColumnType, Extents
from sparktf.errors import SparkTFError

Shape = tuple[int | None, ...]  # of one row; None is a length that may vary

LARGEST_EXACT_FLOAT32 = 2**24


@dataclass(frozen=True)
class Feed:
    """One tensor, made from one column or from several side by side."""

    name: str
    columns: tuple[str, ...]
    dtype: str
    shape: Shape
    ragged: bool = False  # rows of one batch may differ in length
    holds_ids: bool = False  # floats that the model turns into integers
    types: tuple[ColumnType, ...] = ()  # that the columns had in training, where that is known

    @property
    def ragged_rank(self) -> int:
        varying = [axis + 1 for axis, length in enumerate(self.shape) if length is None]
        return max(varying) if self.ragged else 0

    def check_types(self, types: Mapping[str, ColumnType]) -> None:
        for column, trained in zip(self.columns, self.types, strict=False):
            if trained.is_time and types[column].is_time and trained.origin != types[column].origin:
                raise SparkTFError(
                    f"Column {column!r} holds {types[column].origin}s, but the model was trained "
                    f'on {trained.origin}s. Convert it with .cast("{trained.origin}").'
                )
        for column in self.columns:
            if types[column].dtype == "string" and self.dtype != "string":
                raise SparkTFError(
                    f"Column {column!r} holds strings or bytes, but {self.name!r} takes numbers. "
                    "Cast it, index it with StringIndexer, look it up in the model from an "
                    'Input(dtype="string"), or decode it in `preprocess`.'
                )
            if types[column].dtype != "string" and self.dtype == "string":
                raise SparkTFError(
                    f"Column {column!r} holds numbers, but {self.name!r} takes strings. Convert it "
                    'with .cast("string").'
                )

    def fitted_shape(self, extents: Sequence[Extents]) -> Shape:
        """Returns the shape that rows with these lengths take in this feed.

        Raises if they do not fit it.
        """
        own = joined_shape(self.columns, extents, self.shape)
        shape = _conform(own, self.shape)
        named = f"Column {self.columns[0]!r} has"
        found = _describe(extents[0])
        if len(self.columns) > 1:
            named, found = f"Columns {list(self.columns)} together have", str(own)
        if shape is None:
            raise SparkTFError(
                f"{named} rows of shape {found}, but {self.name!r} takes {self.shape}."
            )
        if len(own) == 1 and len(self.columns) > 1:
            self._check_order([size_of(_own_shape(each, ())) for each in extents], shape)
        if None in shape and not self.ragged:
            raise SparkTFError(
                f"{named} rows of varying shape {found}, but the model does not mask "
                f"{self.name!r}, so padding would change its results. Use Masking() or "
                "Embedding(mask_zero=True) followed by layers that honour the mask, or give all "
                "rows one length. Convolutions and recurrent layers do not pass a mask on."
            )
        return shape

    def convert(self, columns: Mapping[str, pa.Array]) -> list[np.ndarray]:
        """The tensor, or for a ragged feed its values followed by each level's row splits."""
        sources = [columns[name] for name in self.columns]
        extents = [arrays.extents(source) for source in sources]
        shape = self.fitted_shape(extents)
        rank = self.ragged_rank
        if None in shape:
            values, levels = arrays.unnest(sources[0])
            if arrays.has_sparse_rows(sources[0]):
                raise SparkTFError(f"Column {self.columns[0]!r} has sparse Vectors of many sizes.")
            flat = self._exact(arrays.to_numpy(values, self.dtype, self.columns[0]))
        else:
            flat = self._exact(self._dense(sources, extents)).reshape(len(sources[0]), *shape)
            if not rank:
                return [flat]
            levels = [np.full(math.prod(flat.shape[: i + 1]), shape[i]) for i in range(rank)]
        splits = [np.concatenate([[0], np.cumsum(each, dtype=np.int64)]) for each in levels[:rank]]
        return [flat.reshape(splits[-1][-1], *self.shape[rank:]), *splits]

    def _exact(self, values: np.ndarray) -> np.ndarray:
        if self.holds_ids and (np.abs(values) >= LARGEST_EXACT_FLOAT32).any():
            raise SparkTFError(
                f"The float32 input {self.name!r} would round the ids in {list(self.columns)}, "
                f'which reach {LARGEST_EXACT_FLOAT32:,}. Use Input(dtype="int64").'
            )
        return values

    def _check_order(self, sizes: list[int], shape: Shape) -> None:
        """Raises if joining columns of these sizes into `shape` would scramble their values.

        Columns follow each other, so in a nested shape each must be one value or one slice.
        """
        axes = tuple(length for length in shape if length != 1)
        if len(axes) > 1 and set(sizes) not in ({1}, {size_of(axes[1:])}):
            raise SparkTFError(
                f"Columns {list(self.columns)} have {sizes} values each, and putting them one "
                f"after another into the shape {self.shape} of {self.name!r} would scramble them. "
                "Combine them in `preprocess`, as with tf.stack(columns, axis=-1), or in Spark."
            )

    def _dense(self, sources: list[pa.Array], extents: list[Extents]) -> np.ndarray:
        parts = [
            _dense_column(source, _own_shape(lengths, self.shape), self.dtype, name)
            for name, source, lengths in zip(self.columns, sources, extents, strict=True)
        ]
        if len(parts) == 1:
            return parts[0]
        if not _stack_on_last_axis([part.shape[1:] for part in parts]):
            parts = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
        return np.concatenate(parts, axis=-1)


def joined_shape(columns: Sequence[str], extents: Sequence[Extents], hint: Shape = ()) -> Shape:
    """The shape that the columns have by themselves, side by side."""
    shapes = [_own_shape(each, hint) for each in extents]
    if len(shapes) == 1:
        return shapes[0]
    for column, shape, lengths in zip(columns, shapes, extents, strict=True):
        if None in shape:
            raise SparkTFError(
                f"Column {column!r} has rows of varying shape {_describe(lengths)}, so it cannot "
                "be joined with other columns. Give it a model input of its own."
            )
    if _stack_on_last_axis(shapes):
        return (*shapes[0][:-1], sum(shape[-1] or 0 for shape in shapes))
    return (sum(map(size_of, shapes)),)


def size_of(shape: Shape) -> int:
    """How many values a row has, counting a varying length as one."""
    return math.prod(1 if length is None else length for length in shape)


def _own_shape(extents: Extents, hint: Shape) -> Shape:
    shape: list[int | None] = []
    for axis, (shortest, longest) in enumerate(extents):
        if shortest > longest:  # every row is null or empty, so any length will do
            hinted = hint[axis] if axis < len(hint) else None
            shape.append(hinted or 0)
        else:
            shape.append(shortest if shortest == longest else None)
    return tuple(shape)


def _stack_on_last_axis(shapes: Sequence[Shape]) -> bool:
    return all(len(shape) > 1 and shape[:-1] == shapes[0][:-1] for shape in shapes)


def _conform(own: Shape, wanted: Shape) -> Shape | None:
    if None not in own and None not in wanted:
        # Flat and nested forms are interchangeable. Two nestings are not: that would scramble.
        axes = [[length for length in shape if length != 1] for shape in (own, wanted)]
        same_order = axes[0] == axes[1] or min(map(len, axes)) <= 1
        return wanted if same_order and size_of(own) == size_of(wanted) else None
    if len(own) == len(wanted) - 1:
        own = (*own, 1)
    agree = all(want in (None, have) for have, want in zip(own, wanted, strict=False))
    return own if agree and len(own) == len(wanted) else None


def _dense_column(source: pa.Array, shape: Shape, dtype: str, column: str) -> np.ndarray:
    lengths = [length or 0 for length in shape]
    if source.null_count and shape:  # only under missing="keep"
        filled = np.full((len(source), *lengths), np.nan, dtype)
        valid = source.is_valid().to_numpy(zero_copy_only=False)
        filled[valid] = _dense_column(source.drop_null(), shape, dtype, column)
        return filled
    if arrays.has_sparse_rows(source):
        return arrays.densify(source, lengths[0], dtype, column)
    return arrays.to_numpy(arrays.unnest(source)[0], dtype, column).reshape(len(source), *lengths)


def _describe(extents: Extents) -> str:
    lengths = [f"{low} to {high}" if low < high else str(max(high, 0)) for low, high in extents]
    return f"({lengths[0]},)" if len(lengths) == 1 else f"({', '.join(lengths)})"
