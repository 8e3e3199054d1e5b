"""What a front asks of the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparktf.cluster.protocol import Resources
from sparktf.model.signature import ColumnSpec, flat_columns
from sparktf.staging.selection import Selection


@dataclass(frozen=True, kw_only=True)
class Request:
    """For an evaluation. The fields mean what the Params of the same names do."""

    feature_cols: ColumnSpec
    label_cols: ColumnSpec
    batch_size: int
    resources: Resources
    weight_col: str | None = None
    validation_col: str | None = None
    missing: str = "error"
    reader: str = "arrow"
    store: str | None = None
    verbose: int = 1

    @property
    def selection(self) -> Selection:
        targets = [*flat_columns(self.label_cols), *filter(None, [self.weight_col])]
        features = tuple(flat_columns(self.feature_cols))
        return Selection(features, tuple(targets), self.validation_col, self.missing, self.reader)


@dataclass(frozen=True, kw_only=True)
class FitRequest(Request):
    model: Any
    config: Mapping[str, Any] = field(default_factory=dict)
    preprocess: Any = None
    class_weight: Mapping[int, float] | None = None
    validation_split: float | None = None
    epochs: int = 1
    steps_per_epoch: int | None = None
    shuffle: bool = True
    seed: int | None = None
    exact: bool = True
    callbacks: Sequence[Any] = ()
    run_id: str | None = None
    resumable: bool = False  # whether the user could give a second try a `run_id`
    task: str = "auto"
    title: str = ""  # tells this fit's progress from that of others
    wants_state: bool = False  # for a front that goes on from this fit with the same model
