"""A trained model at the driver: files in a private directory that lives as long as it does."""

import json
import os
import shutil
import tempfile
import uuid
import weakref
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparktf.errors import SparkTFError
from sparktf.model.saved import files
from sparktf.model.signature import ColumnSpec, Signature

if TYPE_CHECKING:
    import keras

    from sparktf.model.copying.source import ModelSource


class TrainedModel:
    """Loading one and predicting with it do not import TensorFlow here, so Keras comes late."""

    def __init__(self, origin: "ModelSource | None" = None, preprocess: Any = None) -> None:
        """Empty until `directory` is filled. The arguments supply the user's own code."""
        self._preprocess = preprocess
        self.id = uuid.uuid4().hex
        parent = tempfile.mkdtemp(prefix="sparktf-")
        self.directory = Path(parent, "network")
        self._origin = origin and replace(origin, archive=None, state=None)
        weakref.finalize(self, shutil.rmtree, parent, ignore_errors=True)

    def __deepcopy__(self, memo: object) -> "TrainedModel":
        """It never changes, and a second one would lose the directory with the first."""
        return self

    @classmethod
    def wrap(cls, model: Any, feature_cols: ColumnSpec) -> "TrainedModel":
        import keras

        from sparktf.model import gpus
        from sparktf.model.copying.keras_files import open_model_file
        from sparktf.model.copying.source import ModelSource
        from sparktf.model.saved import writing
        from sparktf.model.signature import planning
        from sparktf.store.locating import locate

        gpus.hide_from_driver()
        if isinstance(model, str | os.PathLike):
            model = open_model_file(locate(os.fspath(model)))
        if not isinstance(model, keras.Model):
            raise SparkTFError(
                "`model` must be a Keras 3 model or the path of a .keras or .h5 file, not "
                f"{type(model).__name__}."
            )
        source = ModelSource.of(model)
        copy, trained = source.load(), cls(source)
        signature = planning.plan_trained(copy, feature_cols)
        writing.write_model(copy, signature, None, trained.directory)
        return trained

    @cached_property
    def signature(self) -> Signature:
        return Signature.from_json((self.directory / files.SIGNATURE).read_text())

    @cached_property
    def keras_model(self) -> "keras.Model":
        return self.load_keras_model()

    @property
    def has_preprocess(self) -> bool:
        return self.signature.input_form == "columns"

    @property
    def custom_objects(self) -> dict[str, Any]:
        return dict(self._origin.objects) if self._origin else {}

    def packed(self, part: str) -> bytes:
        return files.packed(self.directory / part)

    def check_servable(self) -> None:
        if self.signature.unservable:
            raise SparkTFError(
                "This model cannot predict, so only its keras_model is of use. "
                + self.signature.unservable
            )

    def compiled_source(self) -> "ModelSource":
        """For evaluating the trained Keras model in another process."""
        from sparktf.model.copying.source import ModelSource

        if rebuilt := self._rebuilt_source():
            return rebuilt
        model = self.load_keras_model(optimizer_state=False)
        if not model.compiled:
            raise SparkTFError(
                "This model is not compiled, so it has no loss to evaluate. Compile its "
                "keras_model and wrap that with KerasModel(model=...)."
            )
        return ModelSource.of(model)

    def load_keras_model(self, optimizer_state: bool = True) -> "keras.Model":
        from sparktf.model.copying import keras_files

        if rebuilt := self._rebuilt_source():
            return rebuilt.load()
        if not (self.directory / files.KERAS_FILE).exists():
            raise SparkTFError(
                "Keras could not save this model, because a class in it has no get_config(). Build "
                f"it and call set_weights() with the arrays in the saved {files.WEIGHTS}."
            )
        path = self.directory / files.KERAS_FILE
        return keras_files.load_for_user(path, self.custom_objects, optimizer_state)

    def _rebuilt_source(self) -> "ModelSource | None":
        """For a model that only its build function is sure to restore."""
        from sparktf.model.copying.state import ModelState
        from sparktf.model.saved.rebuilding import Rebuild

        origin = self._origin
        weights, record = self.directory / files.WEIGHTS, self.directory / files.BUILT
        if not (origin and origin.build and weights.exists()):
            return None
        rebuild = Rebuild(
            create=origin.load,
            state=ModelState(weights.read_bytes()),
            signature=self.signature,
            preprocess=self._preprocess,
            build_record=json.loads(record.read_text()) if record.exists() else None,
        )
        return replace(origin, build=rebuild)
