"""Makes a TrainedModel of a model that is trained already, or of a part of one."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras

from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.copying import snapshot
from sparktf.backends.tensorflow.copying.keras_files import open_model_file
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.proof.expectation import Expectation
from sparktf.backends.tensorflow.saved import keras_parts, writing
from sparktf.backends.tensorflow.saved.saved_preprocess import SavedPreprocess
from sparktf.backends.tensorflow.saved.trained_model import TrainedModel
from sparktf.backends.tensorflow.signature import planning, preprocessor, tensors
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.trained import Trained
from sparktf.columns.feeds import Feed
from sparktf.copying.memento import Memento
from sparktf.errors import SparkTFError
from sparktf.model import adaptable, tasks
from sparktf.model.libraries import is_a
from sparktf.model.locking import lock
from sparktf.model.parts import Part
from sparktf.model.signature import ColumnSpec, Signature
from sparktf.store.locating import locate


class _Original:
    """The user's own object, which a copy can be compared with for as long as it is unchanged."""

    def __init__(self, model: keras.Model) -> None:
        with lock:
            self._model, self._memento = model, Memento(model)

    def check(self, copy: keras.Model, batches: BatchSpecs) -> None:
        if self._memento.is_current():
            # Its weights may have been trained on since, and the copy's are meant.
            own = steps.describe(self._model, batches)
            Expectation(batches, replace(own, values={})).check(copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


@dataclass(frozen=True)
class Wrapping:
    source: ModelSource
    preprocess: Any = None
    columns: Signature | None = None  # what `preprocess` or the preprocessor takes, once known
    classes: tuple[tuple[str, ...], ...] = ()  # of each output
    original: _Original | None = None
    has_preprocessor: bool = False
    lost: str | None = None  # what the archive of a saved one lacks
    whole: tuple[str, bytes] | None = None  # then its snapshot, with the versions that open that

    @classmethod
    def of(
        cls, model: Any, feature_cols: ColumnSpec, preprocess: Any, output: str | None
    ) -> tuple["Wrapping", ColumnSpec]:
        """Wraps a model or a part of it, and also returns the columns that it needs.

        Those may be fewer for a part.
        """
        gpus.hide_from_driver()
        columns = None
        classes: tuple[tuple[str, ...], ...] = ()
        if isinstance(model, Trained):
            if preprocess is None:
                preprocess, columns = model.preprocess, model.signature
            classes = () if output else tuple(each.classes for each in model.signature.outputs)
            model = model.load_keras_model(optimizer_state=False)
        elif isinstance(model, str | os.PathLike):
            model = open_model_file(locate(os.fspath(model)))
        if not is_a(model, "Model"):
            raise SparkTFError(
                "`model` must be a Keras model, a KerasModel, or the path of a SavedModel or of a "
                f".keras or .h5 file, not {type(model).__name__}."
            )
        preprocessor.check_can_be_applied(model)
        if output is not None:
            _check_has_parts(model)
            part = Part.up_to(model, output)
            model = part.model
            feature_cols, preprocess = part.fed_by(feature_cols, preprocess, _selected)
        adaptable.report_missing_state(adaptable.without_state(model), model, is_trained=True)
        is_raw = tasks.has_preprocessor(model)
        columns = columns.bound_to(feature_cols) if columns and is_raw else columns
        columns = columns if preprocess or is_raw else None
        source, original = ModelSource.of(model), _Original(model)
        if is_raw and not (preprocess or columns):
            columns = preprocessor.text_signature(source.load(), feature_cols)
        return cls(source, preprocess, columns, classes, original, is_raw), feature_cols

    @property
    def needs_columns(self) -> bool:
        return (self.preprocess is not None or self.has_preprocessor) and self.columns is None

    def keras_model(self) -> keras.Model:
        return self.source.load(with_own_classes=True)

    def for_columns(self, feature_cols: ColumnSpec, feeds: list[Feed], sample: Any) -> "Wrapping":
        if self.preprocess:
            return replace(self, columns=Signature(tuple(feeds), "columns"))
        by_column = {feed.name: feed for feed in feeds}

        def feed_for(name: str, columns: tuple[str, ...]) -> Feed:
            return replace(by_column[columns[0]], name=name, columns=columns)

        return replace(self, columns=preprocessor.raw_signature(feature_cols, feed_for))

    def to_save(self) -> "Wrapping":
        """Returns the wrapping with its model as a .keras file, for other versions of Keras.

        If that file lacks something, the whole snapshot is kept too.
        """
        if self.source.snapshot is None:
            return self
        stored, lost = keras_parts.as_archive(self.source.load(with_own_classes=True))
        whole = (snapshot.VERSIONS, self.source.snapshot.to_bytes()) if lost else None
        return replace(self, source=stored, lost=lost, whole=whole)

    def loaded(self) -> "Wrapping":
        if self.whole is None:
            return self
        versions, content = self.whole
        if versions != snapshot.VERSIONS:
            raise SparkTFError(
                f"Only {versions} can open this model, since a .keras file would lack {self.lost}. "
                "There, transform a DataFrame with it and save it again."
            )
        source = replace(self.source, snapshot=snapshot.from_bytes(content))
        return replace(self, source=source, lost=None, whole=None)

    def write(self, feature_cols: ColumnSpec) -> TrainedModel:
        source, preprocess = self.source, self.preprocess
        own_classes = source.snapshot.own_classes if source.snapshot else None
        copy, trained = source.load(), TrainedModel(source, preprocess, own_classes)
        signature = planning.plan_trained(copy, feature_cols, preprocess, self.columns)
        if signature.unservable:
            raise SparkTFError(signature.unservable)
        signature = signature.with_classes(self.classes) if self.classes else signature
        if preprocess and not isinstance(preprocess, SavedPreprocess):
            planning.check_scoring_is_not_random(preprocess, signature)
        batches = BatchSpecs.of(copy, signature, preprocess).only("predict")
        if self.original:
            self.original.check(source.load(), batches)
        writing.write_model(copy, signature, preprocess, batches, trained.directory)
        return trained


def _check_has_parts(model: keras.Model) -> None:
    if tasks.has_preprocessor(model):
        raise SparkTFError(
            "`output` would leave out this model's preprocessor. Wrap the part itself, and call "
            "the preprocessor in `preprocess`, as in KerasModel(model=task.backbone, "
            'preprocess=lambda columns: task.preprocessor(columns["text"])).'
        )


def _selected(select: Callable[[Any], Any], preprocess: Any, columns: dict[str, Any]) -> Any:
    return select(tensors.in_graph(preprocess)(columns))
