"""Objects as they were at one moment, from which this process or another can make copies."""

import io
import pickle
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import keras
import tensorflow as tf

from sparktf import _pickling
from sparktf.backends.tensorflow import tensor_files
from sparktf.backends.tensorflow.copying.donors import Donor
from sparktf.backends.tensorflow.copying.object_pickling import ObjectPickler, ObjectUnpickler
from sparktf.copying import keras_objects
from sparktf.copying.keras_pickling import is_keras_object
from sparktf.copying.memento import objects_within
from sparktf.copying.own_classes import OwnClasses
from sparktf.errors import SparkTFError
from sparktf.model.libraries import is_a

# A snapshot holds bytecode and Keras's private attributes, so only these can open it.
VERSIONS = (
    f"Python {sys.version_info.major}.{sys.version_info.minor}, Keras {keras.__version__} and "
    f"TensorFlow {tf.__version__}"
)


class Snapshot:
    """Holds several objects, which still share in a copy what they shared before."""

    def __init__(self, pickles: bytes, value_at: Callable[[int], Any], count: int) -> None:
        self._pickles, self._value_at, self._count = pickles, value_at, count
        self.own_classes = OwnClasses()
        self._trial: Any = None

    @classmethod
    def of(cls, objects: Mapping[str, Any], whole_modules: bool) -> "Snapshot":
        """Takes a snapshot of the objects, whose keys name them in errors.

        It takes no memory for the values of variables. With `whole_modules` it has the code of the
        user's modules, if all that this code names can be sent.
        """
        if whole_modules:
            with suppress(SparkTFError):
                return cls._of(objects, whole_modules=True)
        with suppress(SparkTFError):
            return cls._of(objects, whole_modules=False)
        donors = list(_donors_for(objects))
        if whole_modules:
            with suppress(SparkTFError):
                return cls._of(objects, True, donors)
        return cls._of(objects, False, donors)

    @classmethod
    def _of(
        cls, objects: Mapping[str, Any], whole_modules: bool, donors: Sequence[Donor] = ()
    ) -> "Snapshot":
        buffer = io.BytesIO()
        pickler = ObjectPickler(buffer, whole_modules, donors)
        for name, value in objects.items():
            _pickling.dump(pickler, value, name)
        snapshot = cls(buffer.getvalue(), pickler.values.__getitem__, len(pickler.values))
        snapshot.own_classes = OwnClasses(pickler.classes)
        try:
            snapshot._trial = snapshot.open().load()
        except Exception as error:
            raise SparkTFError(
                f"Cannot copy {next(iter(objects))}: {type(error).__name__}: {error}"
            ) from error
        return snapshot

    @classmethod
    def in_file(cls, path: Path) -> "Snapshot":
        """Returns the snapshot in a file that `write` has made."""
        file = tensor_files.TensorFile(path)
        return cls(file.header, file.tensor_at, file.count)

    @classmethod
    def filled_by(cls, fill: Callable[[IO[bytes]], Any]) -> "Snapshot":
        """Returns a snapshot that is kept in a temporary file, which lives as long as it does.

        `fill` gets that file, and must put into it what `write` once wrote.
        """
        directory = tempfile.mkdtemp(prefix="sparktf-")
        try:
            with Path(directory, "snapshot").open("w+b") as file:
                fill(file)
            snapshot = cls.in_file(Path(directory, "snapshot"))
        except BaseException:
            shutil.rmtree(directory)
            raise
        weakref.finalize(snapshot, shutil.rmtree, directory, ignore_errors=True)
        return snapshot

    def write(self, file: IO[bytes]) -> None:
        tensor_files.write(file, self._pickles, map(self._value_at, range(self._count)))

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        self.write(buffer)
        return buffer.getvalue()

    def open(self, own_classes: Mapping[str, type] | None = None) -> pickle.Unpickler:
        """Returns an unpickler, each of whose `load` calls gives a copy of the next object."""
        return ObjectUnpickler(io.BytesIO(self._pickles), self._value_at, own_classes or {})

    def load_first(self, own_classes: Mapping[str, type] | None = None) -> Any:
        """Returns a copy of the first object. The trial copy that `of` made is not wasted."""
        if self._trial is not None and not own_classes:
            trial, self._trial = self._trial, None
            return trial
        try:
            return self.open(own_classes).load()
        except (AttributeError, ImportError) as error:
            raise SparkTFError(
                f"The model needs a module, or a version of one, that is not here. {error}"
            ) from error

    def mentions(self, text: str) -> bool:
        return text.encode() in self._pickles

    def __reduce__(self) -> tuple[Any, ...]:
        return from_bytes, (self.to_bytes(),)


def from_bytes(content: bytes) -> Snapshot:
    return Snapshot.filled_by(lambda file: file.write(content))


def _donors_for(objects: Mapping[str, Any]) -> Iterator[Donor]:
    for what, root in objects.items():
        for part in filter(_has_config, objects_within(root)):
            attributes = keras_objects.attributes_of(part)
            names = [name for name, value in attributes.items() if not _can_be_pickled(value)]
            if not names:
                continue
            try:
                yield Donor(part, names)
            except Exception as error:
                raise SparkTFError(
                    f"Cannot send {what} to the workers: {type(part).__name__}.{names[-1]} cannot "
                    f"be pickled, and no other {type(part).__name__} can be made from its "
                    "get_config(). Give it one, or pass a function that builds the model as "
                    f"`model`. {type(error).__name__}: {str(error).strip()[:300]}"
                ) from error


def _has_config(value: object) -> bool:
    return is_keras_object(value) and is_a(value, "Layer", "Loss", "Metric", "Optimizer")


def _can_be_pickled(value: object) -> bool:
    """Returns whether a value can be pickled and unpickled.

    It leaves aside the layers and the like that the value holds, which have their own donors.
    """

    class Shallow(ObjectPickler):
        def persistent_id(self, inner: object) -> int | None:
            return 0 if _has_config(inner) else None

    class Reader(ObjectUnpickler):
        def persistent_load(self, name: Any) -> Any:
            return Shallow  # anything that can be hashed and weakly referred to

    pickler = Shallow(file := io.BytesIO(), whole_modules=False)
    try:
        pickler.dump(value)
        Reader(io.BytesIO(file.getvalue()), pickler.values.__getitem__, {}).load()
    except Exception:
        return False
    return True
