"""Each kind of `data` that Orca's Estimator takes, as rows for the engine."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from sparktf.backends.tensorflow.worker.streams import Reading, Stream, StreamPlan
from sparktf.batches.order import Schedule
from sparktf.batches.reader import ReadingPlan
from sparktf.columns import in_memory
from sparktf.columns.arrays import ColumnType
from sparktf.columns.in_memory import Named, Roles
from sparktf.engine.rows import RowSource
from sparktf.errors import SparkTFError
from sparktf.model.signature import flat_columns
from sparktf.staging.selection import Selection
from sparktf.staging.stager import Stager, column_types
from sparktf.staging.tables import Prepared
from sparktf.store.sealed import SealedFile


class Input(RowSource):
    roles: Roles
    stream: Stream | None = None  # known once it is staged


class SparkFrame(Input):
    def __init__(self, frame: Any, roles: Roles) -> None:
        self._frame, self.roles = frame, roles

    def types(self, selection: Selection) -> dict[str, ColumnType]:
        return column_types(self._frame, selection)

    def stage(self, selection: Selection, stager: Stager) -> Prepared:
        return stager.stage_frame(self._frame, selection)


class Arrays(Input):
    """Rows that the driver holds or makes. It writes them to the store itself."""

    def __init__(self, shards: Callable[[], Iterable[Named]], roles: Roles) -> None:
        self.shards, self.roles = shards, roles

    def types(self, selection: Selection) -> dict[str, ColumnType]:
        first = next(self._batches(), None)
        if first is None:
            raise SparkTFError("The data has no rows, so there is nothing to work on.")
        return {name: in_memory.column_type(name, first[name]) for name in selection.used}

    def stage(self, selection: Selection, stager: Stager) -> Prepared:
        return stager.stage_batches(self._of_one_type(), self.types(selection), selection)

    def _batches(self) -> Iterator[Any]:
        return (batch for shard in self.shards() for batch in in_memory.batches(shard))

    def _of_one_type(self) -> Iterator[Any]:
        kinds = None
        for batch in self._batches():
            kinds = kinds or {name: array.type for name, array in batch.items()}
            try:
                yield {name: array.cast(kinds[name]) for name, array in batch.items()}
            except (ValueError, TypeError, NotImplementedError) as error:
                raise SparkTFError(
                    f"The shards differ in type or shape. Convert them to one: {error}"
                ) from None


class Pipeline(Arrays):
    """A tf.data pipeline that runs on a worker. Only its first batch is staged, for the checks."""

    def __init__(self, first: Any, spec: Any, make: bytes, steps: int, rewinds: bool) -> None:
        sample, roles = in_memory.name_parts(first)
        super().__init__(lambda: [sample], roles)
        self._shapes = {
            name: tuple(each.shape[1:])
            for name, each in in_memory.parts_by_name(spec)[0].items()
            if each.shape.rank
        }
        self._make, self._steps, self._rewinds = make, steps, rewinds

    def stage(self, selection: Selection, stager: Stager) -> Prepared:
        file = stager.workspace.directory / f"pipeline-{uuid.uuid4().hex}"
        self.stream = Stream(SealedFile.write(file, self._make), self._steps, self._rewinds)
        return replace(super().stage(selection, stager), batch_shapes=self._shapes)


@dataclass
class FitInputs(RowSource):
    """The rows of one `fit` or `evaluate`. The steps limit a pass that is not a training epoch."""

    data: Input
    steps: int | None = None
    validation: Input | None = None
    validation_steps: int | None = None

    def __post_init__(self) -> None:
        if self.validation and self.validation.roles != self.data.roles:
            raise SparkTFError(
                f"validation_data must be arranged like data, but has {self.validation.roles} and "
                f"not {self.data.roles}."
            )

    def types(self, selection: Selection) -> dict[str, ColumnType]:
        types = self.data.types(selection)
        if not self.validation:
            return types
        for name, other in self.validation.types(selection).items():
            own = types[name]
            if other.depth != own.depth or (other.dtype == "string") != (own.dtype == "string"):
                raise SparkTFError(f"{name!r} is {own} in data, but {other} in validation_data.")
        return types

    def stage(self, selection: Selection, stager: Stager) -> Prepared:
        data = self.data.stage(selection, stager)
        if self.validation is None:
            return data
        held_out = self.validation.stage(selection, stager)
        profiles = {name: each + held_out.profiles[name] for name, each in data.profiles.items()}
        for name, shape in held_out.batch_shapes.items():
            if None in shape:  # a pipeline pads each batch to a length of its own
                profiles[name] = replace(profiles[name], extents=data.profiles[name].extents)
        return replace(data, validation=held_out.training, profiles=profiles)

    def reading(self, plan: ReadingPlan) -> Reading:
        validation = plan.validation and _limited(plan.validation, self.validation_steps)
        plan = replace(plan, training=_limited(plan.training, self.steps), validation=validation)
        return StreamPlan(
            plan, self.data.stream, self.validation.stream if self.validation else None
        )


def _limited(schedule: Schedule, steps: int | None) -> Schedule:
    return replace(
        schedule, rows=min(schedule.rows, (steps or schedule.steps) * schedule.batch_size)
    )


def is_shard_collection(data: Any, roles: Roles | None) -> bool:
    """Whether `data` is several shards. A tuple is (x, y) unless each of its values is a shard."""
    if isinstance(data, tuple):
        frames = roles is not None and all(isinstance(each, pd.DataFrame) for each in data)
        return frames or all(isinstance(each, Mapping) and "x" in each for each in data)
    return isinstance(data, list | Iterator)


def read_shard(shard: Any, roles: Roles | None) -> tuple[Named, Roles]:
    if isinstance(shard, pd.DataFrame):
        roles = required(roles)
        names = flat_columns(roles.feature_cols) + flat_columns(roles.label_cols)
        absent = [name for name in names if name not in shard.columns]
        if absent:
            raise SparkTFError(
                f"There is no column {absent[0]!r} among {list(shard.columns)[:50]}."
            )
        return in_memory.as_arrays({name: shard[name] for name in names}), roles
    refuse_columns(roles)
    if isinstance(shard, Mapping):
        if "x" not in shard:
            raise SparkTFError(
                f"A NumPy shard is {{'x': ..., 'y': ...}}, not one of {list(shard)}."
            )
        return in_memory.name_parts((shard["x"], shard.get("y")))
    if not (isinstance(shard, tuple) or hasattr(shard, "shape")):
        raise SparkTFError(
            "data must be a creator function, a tf.data.Dataset, a Spark or pandas DataFrame, "
            f"(x, y), {{'x': x, 'y': y}} or a list of such shards, not {type(shard).__name__}."
        )
    return in_memory.name_parts(shard)


def from_shards(data: Any, roles: Roles | None) -> Arrays:
    read = [
        read_shard(each, roles) for each in (data if is_shard_collection(data, roles) else [data])
    ]
    if not read or any(found != read[0][1] for _, found in read):
        raise SparkTFError("data needs at least one shard, and all must be arranged alike.")
    return Arrays(lambda: [named for named, _ in read], read[0][1])


def required(roles: Roles | None) -> Roles:
    if roles is None:
        raise SparkTFError(
            "A DataFrame needs feature_cols, and label_cols unless it has no labels."
        )
    return roles


def refuse_columns(roles: Roles | None) -> None:
    if roles is not None:
        raise SparkTFError("feature_cols and label_cols are only for Spark and pandas DataFrames.")
