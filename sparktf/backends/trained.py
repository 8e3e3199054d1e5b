"""A trained model at the driver: files in a private directory that lives as long as it does."""

import shutil
import tempfile
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from sparktf import _backend
from sparktf.columns.arrays import Columns
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.model.saved import files
from sparktf.model.saved.notes import Notes
from sparktf.model.signature import ColumnSpec, Signature
from sparktf.store.location import Location

if TYPE_CHECKING:
    import keras


class Trained(ABC):
    """A trained model's files. Each backend has a subclass.

    Loading one and predicting with it import no backend on the driver, so Keras is imported late.
    """

    scoring_files: str  # the folder that is all that `transform` needs
    scores_with_sparktf = False  # whether that folder names sparktf's code

    def __init__(self) -> None:
        """Chooses a private `directory`. The model is empty until the caller fills that."""
        self.id = uuid.uuid4().hex
        parent = tempfile.mkdtemp(prefix="sparktf-")
        self.directory = Path(parent, "network")
        weakref.finalize(self, shutil.rmtree, parent, ignore_errors=True)

    @staticmethod
    def filled_by(download: Callable[[Path], None]) -> "Trained":
        """Has `download` fetch a model's files, and returns a Trained of their backend."""
        with tempfile.TemporaryDirectory(prefix="sparktf-") as parent:
            download(directory := Path(parent, "network"))
            backend = Signature.from_json((directory / files.SIGNATURE).read_text()).backend
            trained: Trained = _backend.module("saved.trained_model", backend).TrainedModel()
            directory.rename(trained.directory)
        return trained

    def __deepcopy__(self, memo: object) -> "Trained":
        """Returns this same object, which never changes.

        A copy would lose its directory as soon as the original is freed.
        """
        return self

    @cached_property
    def signature(self) -> Signature:
        return Signature.from_json((self.directory / files.SIGNATURE).read_text())

    @cached_property
    def notes(self) -> Notes:
        return Notes.read(self.directory)

    @cached_property
    def keras_model(self) -> "keras.Model":
        return self.load_keras_model()

    @property
    def has_preprocess(self) -> bool:
        return self.signature.input_form == "columns"

    def packed(self, part: str) -> bytes:
        return files.packed(self.directory / part)

    def check_servable(self) -> None:
        if self.signature.unservable:
            raise SparkTFError(
                "This model cannot predict, so only its keras_model is of use. "
                + self.signature.unservable
            )

    def check_backend(self) -> None:
        _backend.check_in_use(self.signature.backend, "For anything but scoring, this model")

    @property
    @abstractmethod
    def preprocess(self) -> Any: ...

    @abstractmethod
    def load_keras_model(self, optimizer_state: bool = True) -> "keras.Model":
        """Loads a new copy of the Keras model.

        If `optimizer_state` is false, it may leave that state out to save memory.
        """

    def to_train_on(self, optimizer_state: bool = True) -> Any:
        """Returns the Keras model with its optimizer's state, or a function that makes it."""
        return self.load_keras_model(optimizer_state)

    def to_save(self) -> Path:
        return self.directory

    @abstractmethod
    def export(self, destination: Location) -> None:
        """Writes the model in a format that loads without sparktf."""


class PendingModel(Protocol):
    """A model from elsewhere, whose files may have to wait until a DataFrame shows its columns."""

    @property
    def needs_columns(self) -> bool: ...

    def for_columns(
        self, feature_cols: ColumnSpec, feeds: list[Feed], sample: Callable[[], Columns]
    ) -> "PendingModel":
        """Returns this model with its columns known, so that `write` can follow.

        `feeds` has a feed for each column, and `sample` gives some rows.
        """

    def write(self, feature_cols: ColumnSpec) -> Trained: ...

    def keras_model(self) -> "keras.Model": ...

    def to_save(self) -> "PendingModel":
        """Gives what is pickled in its place."""

    def loaded(self) -> "PendingModel":
        """Undoes `to_save`."""
