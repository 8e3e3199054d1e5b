"""Takes the user's model, `preprocess` and callbacks to the workers, as one snapshot.

In one, they still share what they shared before, such as a variable that a callback sets and a loss
reads. A callback that refers to the user's model gets the copy that is being trained.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from sparktf.backends.tensorflow import settings
from sparktf.backends.tensorflow.copying.snapshot import Snapshot
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.model import adaptable
from sparktf.model.libraries import import_legacy
from sparktf.model.locking import lock
from sparktf.store.location import Location
from sparktf.store.sealed import SealedFile


@dataclass(frozen=True)
class UserCode:
    model: keras.Model
    preprocess: Any
    callbacks: list[Any]


class PackedCode:
    def __init__(
        self,
        source: ModelSource,
        original: keras.Model | None,
        preprocess: Any = None,
        callbacks: Sequence[Any] = (),
    ) -> None:
        """Takes one snapshot of the model, `preprocess` and the callbacks.

        `original` is the model that `source` has a snapshot of, if it has one.
        """
        self._source = source
        library = import_legacy() if source.is_legacy else keras
        function = None if source.snapshot else source.build
        model = original if source.snapshot else None
        objects = {
            "`model`": (model, function, source.config, _registered(source, library)),
            "`preprocess`": preprocess,
            "`callbacks`": list(callbacks),
        }
        with lock:
            self._snapshot = Snapshot.of(objects, whole_modules=True)
        self.own_classes = self._snapshot.own_classes

    def send(self, file: Location, adapted: Mapping[int, adaptable.State] | None) -> "SentCode":
        sealed, source = SealedFile.write_with(file, self._snapshot.write), self._source
        return SentCode(sealed, source.is_legacy, source.driver_settings or {}, adapted)


@dataclass(frozen=True)
class SentCode:
    file: SealedFile
    is_legacy: bool
    driver_settings: settings.Settings
    adapted: Mapping[int, adaptable.State] | None

    @property
    def library(self) -> Any:
        return import_legacy() if self.is_legacy else keras

    def open(self) -> UserCode:
        """Unpickles the user's code, and gives this process the driver's settings."""
        library = self.library  # before unpickling, whose error would not say where it is missing
        if self.is_legacy:
            from sparktf.backends.tensorflow.patches import legacy

            legacy.let_metrics_follow_their_classes()
        copies = Snapshot.filled_by(self.file.copy_into).open()
        (model, function, config, registered), preprocess, callbacks = (
            copies.load() for _ in range(3)
        )
        # Late, since the user's modules have been imported by now, and may have set their own.
        settings.adopt(self.driver_settings, self.is_legacy)
        library.saving.get_custom_objects().update(registered)
        if function is not None:
            model = ModelSource(build=function, config=config).load()
        if self.adapted:
            adaptable.give_states(model, self.adapted)
        if self.driver_settings.get("eager"):
            model.run_eagerly = True
        return UserCode(model, preprocess, callbacks)


def _registered(source: ModelSource, library: Any) -> dict[str, Any]:
    """Returns the registered custom objects that the model is made of, or has the names of."""
    used = list(map(id, source.objects.values()))
    return {
        name: value
        for name, value in library.saving.get_custom_objects().items()
        if id(value) in used
        or (source.snapshot and name not in source.objects and source.snapshot.mentions(name))
    }
