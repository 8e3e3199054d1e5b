"""Which columns a job uses, and for what."""

from collections.abc import Mapping
from dataclasses import dataclass

from sparktf.columns.arrays import ColumnType
from sparktf.columns.missing import MissingRule


@dataclass(frozen=True)
class Series:
    """How the rows of a long table form time series. The fields are keys of the Param `window`."""

    by: tuple[str, ...]
    order: str
    every: float | str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.by, self.order


@dataclass(frozen=True)
class Selection:
    """Everything that decides what is staged. Fits with equal selections can share the result."""

    features: tuple[str, ...]
    targets: tuple[str, ...]  # labels and row weights
    validation_col: str | None = None
    missing: str = "error"
    reader: str = "arrow"
    series: Series | None = None

    @property
    def stored(self) -> list[str]:
        return list(dict.fromkeys(self.features + self.targets))

    @property
    def stored_names(self) -> dict[str, str]:
        return plain_names(self.stored)

    @property
    def used(self) -> list[str]:
        keys = self.series.columns if self.series else ()
        return list(dict.fromkeys(filter(None, [*self.stored, self.validation_col, *keys])))

    def rule(self, types: Mapping[str, ColumnType]) -> MissingRule:
        only_features = {name: types[name] for name in self.features if name not in self.targets}
        return MissingRule.of(self.missing, only_features)


def plain_names(names: list[str]) -> dict[str, str]:
    """Maps each name to one that Spark, Arrow and Parquet all take, whatever its characters."""
    return {name: f"c{index}" for index, name in enumerate(names)}
