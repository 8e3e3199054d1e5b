"""Where a fit's rows come from. Fits that are given the same object stage them once."""

import threading
import weakref
from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparktf._spark import compat, settings
from sparktf.batches.reader import ReadingPlan
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.columns.arrays import ColumnType
from sparktf.staging.existing import ParquetSource
from sparktf.staging.selection import Selection
from sparktf.staging.stager import Stager, column_types
from sparktf.staging.tables import Prepared
from sparktf.store.location import Location
from sparktf.store.workspace import Workspace, open_workspace
from sparktf.windows.staging import SeriesStager


class RowSource(ABC):
    """A source of rows, for an interface whose rows are not just one DataFrame."""

    @abstractmethod
    def types(self, selection: Selection) -> dict[str, ColumnType]: ...

    @abstractmethod
    def stage(self, selection: Selection, stager: Stager) -> Prepared: ...

    def reading(self, plan: ReadingPlan) -> Any:
        """Returns how the workers get the rows, given the plan for reading the staged ones."""
        return plan


class Rows:
    """The rows of one or more fits.

    They are staged on first use, in a workspace that the fits share and that `close` removes.
    """

    def __init__(self, spark: SparkSession, source: DataFrame | list[str] | RowSource) -> None:
        """Takes a DataFrame, a RowSource, or a list with the paths of Parquet files."""
        compat.check_connect_version(spark)
        self.spark, self._source = spark, source
        paths = source if isinstance(source, list) else []
        self._parquet = cache(partial(ParquetSource, spark, paths))
        self._lock = threading.RLock()
        self._prepared: dict[tuple[Location, Selection], Prepared] = {}
        self._workspaces: dict[Location, Workspace] = {}
        self._others: dict[int, Rows] = {}
        self._closing = ExitStack()
        self.close = weakref.finalize(self, self._closing.close)

    def types(self, selection: Selection) -> dict[str, ColumnType]:
        if isinstance(self._source, RowSource):
            return self._source.types(selection)
        if isinstance(self._source, list):
            return self._parquet(selection).types
        return column_types(self._source, selection)

    def workspace(self, store: Location) -> Workspace:
        with self._lock:
            if store not in self._workspaces:
                self._workspaces[store] = self._closing.enter_context(open_workspace(store))
            return self._workspaces[store]

    def prepare(
        self, selection: Selection, store: Location, warm: WarmPlan | None = None
    ) -> Prepared:
        """Stages the selected columns in `store`, unless they are there already.

        The executors that stage the rows start their warm processes meanwhile.
        """
        with self._lock:
            if (store, selection) not in self._prepared:
                kind = SeriesStager if selection.series else Stager
                stager = kind(self.workspace(store), warm.start if warm else None)
                self._prepared[store, selection] = self._stage(selection, stager)
            return self._prepared[store, selection]

    def beside(self, frame: DataFrame) -> "Rows":
        """Returns the Rows of another DataFrame for the same fits, which are closed with these."""
        with self._lock:
            if id(frame) not in self._others:
                others = self._others[id(frame)] = Rows(frame.sparkSession, frame)
                self._closing.callback(others.close)
            return self._others[id(frame)]

    def reading(self, plan: ReadingPlan) -> Any:
        return self._source.reading(plan) if isinstance(self._source, RowSource) else plan

    def _stage(self, selection: Selection, stager: Stager) -> Prepared:
        if isinstance(self._source, RowSource):
            return self._source.stage(selection, stager)
        if isinstance(self._source, list):
            return self._parquet(selection).prepare(stager, settings.cache_bytes(self.spark))
        return stager.stage_frame(self._source, selection)
