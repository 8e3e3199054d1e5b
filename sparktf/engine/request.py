"""What an interface asks of the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sparktf.cluster.protocol import Event, Resources
from sparktf.model.saved.notes import Notes
from sparktf.model.signature import ColumnSpec, Signature, flat_columns
from sparktf.staging.selection import Selection
from sparktf.windows.spec import WindowSpec


@dataclass(frozen=True, kw_only=True)
class Request:
    """What an evaluation needs, and a fit too. Fields mean what Params of the same names do."""

    feature_cols: ColumnSpec
    label_cols: ColumnSpec
    batch_size: int
    resources: Resources
    weight_col: str | Mapping[str, str] | None = None
    validation_col: str | None = None
    window: Mapping[str, Any] | None = None
    missing: str = "error"
    reader: str = "arrow"
    store: str | None = None
    verbose: int = 1

    @property
    def window_spec(self) -> WindowSpec | None:
        return WindowSpec.of(self.window) if self.window else None

    @property
    def weight_cols(self) -> list[str]:
        weights = [self.weight_col] if isinstance(self.weight_col, str) else self.weight_col or []
        return list(filter(None, flat_columns(weights)))

    @property
    def selection(self) -> Selection:
        features = tuple(flat_columns(self.feature_cols))
        targets = (*flat_columns(self.label_cols), *self.weight_cols)
        series = self.window_spec.series if self.window_spec else None
        return Selection(features, targets, self.validation_col, self.missing, self.reader, series)


@dataclass(frozen=True, kw_only=True)
class FitRequest(Request):
    model: Any
    config: Mapping[str, Any] = field(default_factory=dict)
    preprocess: Any = None
    class_weight: str | Mapping[Any, float] | None = None
    adapt: bool = False
    validation_data: Any = None
    validation_split: float | None = None
    epochs: int = 1
    steps_per_epoch: int | None = None
    shuffle: bool = True
    seed: int | None = None
    exact: bool = True
    callbacks: Sequence[Any] = ()
    on_epoch: Callable[[int, dict[str, Any]], Any] | None = None
    on_progress: Callable[[Event], None] | None = None  # the workers do not wait for it
    earlier: Signature | None = None  # of a trained model that goes on
    earlier_notes: Notes | None = None  # likewise
    earlier_digest: str | None = None  # of its weights, for a run that outlives this fit
    run_id: str | None = None
    resumable: bool = False  # whether the user could give a second try a `run_id`
    task: str = "auto"
    title: str = ""  # tells this fit's progress from that of others
    wants_state: bool = False  # for Orca, which goes on from this fit with the same model
