"""A trained model's SavedModel and Keras files, and the ways to open them."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparktf.backends.trained import Trained
from sparktf.errors import SparkTFError
from sparktf.model.saved import files, pieces
from sparktf.store.location import Location

if TYPE_CHECKING:
    import keras

    from sparktf.backends.tensorflow.copying.source import ModelSource
    from sparktf.copying.own_classes import OwnClasses


class TrainedModel(Trained):
    scoring_files = files.SAVED_MODEL
    _own_classes: "OwnClasses | None" = None  # one out of an older pickle lacks the attribute

    def __init__(
        self,
        origin: "ModelSource | None" = None,
        preprocess: Any = None,
        own_classes: "OwnClasses | None" = None,
    ) -> None:
        """Starts a trained model without files. The arguments supply the user's own code."""
        self._preprocess, self._own_classes = preprocess, own_classes
        super().__init__()
        self.origin = origin

    @property
    def preprocess(self) -> Any:
        """The user's function in the process that has it, and else its graph."""
        self.check_backend()
        from sparktf.backends.tensorflow.saved.saved_preprocess import SavedPreprocess

        if self.is_graph_only:
            raise self.no_keras_model()
        if not self.has_preprocess:
            return None
        if self._preprocess and not isinstance(self._preprocess, SavedPreprocess):
            return self._preprocess
        return SavedPreprocess(self.packed(files.PREPROCESS))

    @property
    def is_graph_only(self) -> bool:
        return self.signature.is_graph_only

    def no_keras_model(self) -> SparkTFError:
        return SparkTFError(
            "This KerasModel wraps a SavedModel, which can only score, and this needs a Keras "
            "model. Wrap its .keras or .h5 file, or what tf_keras.models.load_model() gives."
        )

    @property
    def origin(self) -> "ModelSource | None":
        return self._origin

    @origin.setter
    def origin(self, source: "ModelSource | None") -> None:
        self._origin = source and replace(source, snapshot=None, archive=None, state=None)

    def export(self, destination: Location) -> None:
        from sparktf.backends.tensorflow.saved import exporting

        exporting.export(self, destination)

    def to_save(self) -> Path:
        """A directory with a .keras file, and with pickles only if that is not the whole model."""
        if self._lacks_keras_file or pieces.is_worth_cutting(self.directory):
            return self._derived("saved", self._finish_for_saving)
        return self.directory

    @property
    def archives(self) -> Path:
        """A directory in which the .keras file and the like are whole."""
        if not pieces.is_cut(self.directory):
            return self.directory
        return self._derived("joined", lambda copy: pieces.join(copy, self._variables()))

    @property
    def _lacks_keras_file(self) -> bool:
        return not self.notes.versions and (self.directory / files.OBJECTS).exists()

    def _finish_for_saving(self, copy: Path) -> None:
        from sparktf.backends.tensorflow.saved import keras_parts

        if self._lacks_keras_file:
            (copy / files.NOTES).unlink()
            if not keras_parts.write(
                self.load_keras_model(), self.signature, self.notes, copy
            ).lost:
                (copy / files.OBJECTS).unlink()
        if pieces.is_worth_cutting(copy):
            pieces.cut(copy, self._variables())

    def _variables(self) -> pieces.Variables:
        from sparktf.backends.tensorflow.saved import graph_files

        return graph_files.variables(self.directory / files.SAVED_MODEL)

    def _derived(self, name: str, change: Callable[[Path], None]) -> Path:
        """A changed copy of the directory, which is made once. It begins as hard links."""
        derived = self.directory.with_name(name)
        if not derived.exists():
            begun = Path(tempfile.mkdtemp(dir=self.directory.parent), name)
            shutil.copytree(self.directory, begun, copy_function=os.link)
            change(begun)
            if not derived.exists():  # another thread may have been quicker
                begun.rename(derived)
        return derived

    def to_train_on(self, optimizer_state: bool = True) -> Any:
        self.check_backend()
        from sparktf.backends.tensorflow import gpus

        gpus.hide_from_driver()
        rebuilt = self._rebuilt_source()
        return rebuilt.build if rebuilt else self.load_keras_model(optimizer_state)

    def load_keras_model(self, optimizer_state: bool = True) -> "keras.Model":
        self.check_backend()
        from sparktf.backends.tensorflow.copying.snapshot import Snapshot
        from sparktf.backends.tensorflow.saved import keras_parts

        if self.is_graph_only:
            raise self.no_keras_model()
        if self._has_usable_objects:
            own = self._own_classes.unchanged() if self._own_classes else {}
            return Snapshot.in_file(self.archives / files.OBJECTS).load_first(own)
        if rebuilt := self._rebuilt_source():
            return rebuilt.load()
        objects = self._origin.objects if self._origin else {}
        return keras_parts.load(self.archives, self.notes, objects, optimizer_state)

    @property
    def _has_usable_objects(self) -> bool:
        from sparktf.backends.tensorflow.copying.snapshot import VERSIONS

        return (self.archives / files.OBJECTS).exists() and self.notes.versions in (None, VERSIONS)

    def _rebuilt_source(self) -> "ModelSource | None":
        """Returns a source that builds the model anew and restores its state, or None.

        It is for a model that only its build function is sure to restore.
        """
        from sparktf.backends.tensorflow.saved.rebuilding import Rebuild
        from sparktf.copying.state import ModelState

        origin = self._origin
        weights, record = self.archives / files.WEIGHTS, self.directory / files.BUILT
        if self._has_usable_objects or not (origin and origin.build and weights.exists()):
            return None
        optimizers = self.archives / files.OPTIMIZERS
        rebuild = Rebuild(
            create=origin.load,
            state=ModelState(weights.read_bytes()),
            signature=self.signature,
            preprocess=self.preprocess,
            build_record=json.loads(record.read_text()) if record.exists() else None,
            optimizers=ModelState(optimizers.read_bytes()) if optimizers.exists() else None,
        )
        return replace(origin, build=rebuild, adapted=None)
