"""Text labels, which reach a model as class indices or one-hot rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparktf.columns.arrays import ColumnType, Extents
from sparktf.columns.feeds import Feed, Shape, size_of
from sparktf.errors import SparkTFError

_SHOWN = 10


@dataclass(frozen=True)
class TextLabelFeed(Feed):
    classes: tuple[str, ...] = ()

    def check_types(self, types: Mapping[str, ColumnType]) -> None:
        """Checks nothing, since this feed is made only for a text column."""

    def fitted_shape(self, extents: Sequence[Extents]) -> Shape:
        return self.shape

    def convert(self, columns: Mapping[str, pa.Array]) -> list[np.ndarray]:
        texts = columns[self.columns[0]]
        indices = pc.index_in(texts, self._class_array).to_numpy()
        if size_of(self.shape) == 1:
            return [indices.astype(self.dtype).reshape(len(texts), *self.shape)]
        one_hot = np.zeros((len(texts), len(self.classes)), self.dtype)
        one_hot[np.arange(len(texts)), indices] = 1
        return [one_hot]

    @cached_property
    def _class_array(self) -> pa.Array:
        return pa.array(self.classes, pa.string())


def check_known(labels: Collection[object], classes: Sequence[str], where: str) -> None:
    if unknown := sorted(set(map(str, labels)).difference(classes)):
        raise SparkTFError(
            f"{where} has labels that the model does not know: {listed(unknown)}. Its classes are "
            f"{listed(classes)}. Correct or drop the others, or train a new model on all of them."
        )


def listed(labels: Sequence[str]) -> str:
    more = len(labels) - _SHOWN
    return ", ".join(map(repr, labels[:_SHOWN])) + (f" and {more:,} more" if more > 0 else "")
