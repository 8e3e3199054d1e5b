"""Takes in a model that was trained elsewhere, or a part of one."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from sparktf._options import has_parameter
from sparktf.backends.torch import keras_internals
from sparktf.backends.torch.driver import refusals
from sparktf.backends.torch.network import Network
from sparktf.backends.torch.saved import network_files
from sparktf.backends.torch.saved.trained_model import TrainedModel
from sparktf.backends.torch.signature import planning
from sparktf.backends.torch.snapshot import Snapshot
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.model import KERAS_SUFFIXES, adaptable
from sparktf.model.locking import lock
from sparktf.model.parts import Part
from sparktf.model.signature import ColumnSpec, Signature
from sparktf.store.locating import locate
from sparktf.store.location import Location


def wrap(
    model: Any, feature_cols: ColumnSpec, preprocess: Any, output: str | None, key: str | None
) -> tuple["Wrapping", ColumnSpec]:
    """Checks a model from elsewhere, and gives a `Wrapping` with a snapshot of it.

    Also gives the columns that it needs, which may be fewer for a part of a model.
    """
    classes: tuple[tuple[str, ...], ...] = ()
    columns = None
    if isinstance(model, TrainedModel):
        classes = () if output else tuple(each.classes for each in model.signature.outputs)
        columns = None if output or model.has_preprocess or preprocess else model.signature
        preprocess, model = preprocess or model.preprocess, model.load_keras_model()
    elif isinstance(model, str | os.PathLike):
        model = _opened(locate(os.fspath(model)))
    if key is not None:
        raise SparkTFError("`signature` is for the directory of a SavedModel. Leave it out.")
    refusals.check_model(model, preprocess, ("predict", "make_predict_function"))
    if output is not None:
        part = Part.up_to(model, output)
        model = part.model
        feature_cols, preprocess = part.fed_by(feature_cols, preprocess, _selected)
    adaptable.report_missing_state(adaptable.without_state(model), model, is_trained=True)
    with lock:
        snapshot = Snapshot.of((model, preprocess), "`model` or `preprocess`")
    columns = columns and columns.bound_to(feature_cols)
    return Wrapping(snapshot, preprocess is not None, classes, columns), feature_cols


@dataclass(frozen=True)
class Wrapping:
    """A snapshot of a model whose files are not written yet. See `PendingModel`."""

    snapshot: Snapshot
    needs_columns: bool
    classes: tuple[tuple[str, ...], ...]  # of each output
    columns: Signature | None
    rows: Columns | None = None

    def for_columns(
        self, feature_cols: ColumnSpec, feeds: list[Feed], sample: Callable[[], Columns]
    ) -> "Wrapping":
        columns = Signature(tuple(feeds), "columns")
        return replace(self, needs_columns=False, columns=columns, rows=sample())

    def write(self, feature_cols: ColumnSpec) -> TrainedModel:
        copies: list[keras.Model] = []

        def load() -> keras.Model:
            copies[:] = [self.snapshot.load()[0]]
            return copies[0]

        trained, preprocess = TrainedModel(self.snapshot.own_classes), self.snapshot.load()[1]
        with lock, keras.device("cpu"):
            trial = planning.plan_trained(load, feature_cols, preprocess, self.columns, self.rows)
            signature = trial.signature
            signature = signature.with_classes(self.classes) if self.classes else signature
            network_files.write(
                Network(copies[0], preprocess, trial.probe), signature, trained.directory
            )
        return trained

    def keras_model(self) -> keras.Model:
        return self.snapshot.load(keras_internals.keras_device(), with_own_classes=True)[0]

    def to_save(self) -> "Wrapping":
        return self

    def loaded(self) -> "Wrapping":
        return self


def _opened(file: Location) -> keras.Model:
    if not file.name.endswith(KERAS_SUFFIXES):
        raise SparkTFError(
            f"{file} is no .keras or .h5 file. A SavedModel needs KERAS_BACKEND=tensorflow. Open a "
            "saved KerasModel with KerasModel.load()."
        )
    with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
        file.download(Path(directory, file.name))
        try:
            return keras.saving.load_model(Path(directory, file.name))
        except (TypeError, ValueError, OSError, ImportError) as error:
            raise SparkTFError(
                f"Keras cannot open {file} in its safe mode. Load it yourself, with its custom "
                f"objects, and give the model as `model`. {str(error)[-500:]}"
            ) from error


def _selected(select: Callable[[Any], Any], preprocess: Any, columns: dict[str, Any]) -> Any:
    mode = {"training": False} if has_parameter(preprocess, "training") else {}
    return select(preprocess(columns, **mode))
