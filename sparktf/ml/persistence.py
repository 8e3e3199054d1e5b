"""Saving and loading, in Spark ML's layout: <path>/metadata, and beside it what is not JSON."""

import pickle
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWriter

from sparktf import _backend
from sparktf._spark import compat, hadoop
from sparktf._store_access import check_no_credentials
from sparktf.errors import SparkTFError, check_format_version
from sparktf.ml import overwriting, remote_files
from sparktf.store.locating import locate_for_writing

FORMAT_VERSION = 3  # docs/saving.md says what the earlier ones lack
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# How cloudpickle and `_pickling` name what makes a function's code.
_CODE_MAKERS = (b"\x8c\x08CodeType", b"\x8c\x0a_load_code")


class Writer(MLWriter):
    def __init__(self, instance: Any, left_out: Collection[str], parts: Mapping[str, Any]) -> None:
        """`parts` are local directories or bytes. They exist before anything is overwritten."""
        super().__init__()
        self._instance, self._left_out, self._parts = instance, left_out, parts

    def save(self, path: Any) -> None:
        check_no_credentials(str(path))
        compat.check_connect_version(self.sparkSession)
        for part in self._parts.values():
            if isinstance(part, Path) and not part.exists():
                raise SparkTFError(
                    f"This model's temporary directory {part} has been removed, so it cannot be "
                    "saved. Load or fit it again, with TMPDIR where nothing clears it."
                )
        spark, path = self.sparkSession, str(path)
        if self.shouldOverwrite and overwriting.has_stage(spark, path):
            folder = overwriting.new_folder()
            self.saveImpl(f"{path}/{folder}", folder)
            overwriting.switch_to(spark, path, folder)
        elif self.shouldOverwrite and compat.context_of(spark) is None:
            compat.remove_on_connect(path)
            self.saveImpl(path)
        else:
            super().save(path)

    def saveImpl(self, path: str, folder: str | None = None) -> None:
        instance, spark = self._instance, self.sparkSession
        names = [each.name for each in instance.params if instance.isSet(each)]
        values = {name: instance.getOrDefault(name) for name in names if name not in self._left_out}
        extra = {"formatVersion": FORMAT_VERSION, "pythonVersion": _PYTHON, "parts": [*self._parts]}
        extra |= {"backend": _backend.in_use()} if "code.pkl" in self._parts else {}
        extra |= {"folder": folder} if folder else {}
        if compat.context_of(spark) is None:
            locate_for_writing(path, spark)  # a refusal should come before the first file
        DefaultParamsWriter.saveMetadata(instance, path, compat.ml_handle(spark), extra, values)
        if compat.context_of(spark) is None:
            stage = locate_for_writing(str(remote_files.stage_directory(spark, path)), spark)
            remote_files.upload(spark, self._parts, stage)
            return
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            for name, part in self._parts.items():
                if isinstance(part, bytes):
                    Path(directory, name).write_bytes(part)
                local = Path(directory, name) if isinstance(part, bytes) else part
                hadoop.upload_tree(spark, local, f"{path}/{name}")


class Reader(MLReader[Any]):
    def __init__(self, kind: Any) -> None:
        """`kind._restore(reader)` makes the instance, from what it fetches."""
        super().__init__()
        self._kind = kind

    def load(self, path: Any) -> Any:
        self._path = str(path)
        check_no_credentials(self._path)
        compat.check_connect_version(self.sparkSession)
        metadata = DefaultParamsReader.loadMetadata(self._path, compat.ml_handle(self.sparkSession))
        found = metadata["class"].rpartition(".")[2]
        if found not in [each.__name__ for each in self._kind.__mro__]:
            raise SparkTFError(f"{path} holds a {found}. Open it with {found}.load().")
        check_format_version(f"The {found} at {path}", metadata["formatVersion"], FORMAT_VERSION)
        self._python = metadata.get("pythonVersion", _PYTHON)
        self._backend = metadata.get("backend", "tensorflow")
        self.parts: list[str] = metadata.get("parts", [])
        self._prefix = f"{metadata['folder']}/" if "folder" in metadata else ""
        instance = self._kind._restore(self)
        instance._resetUid(metadata["uid"])
        instance._setDefault(**metadata["defaultParamMap"])
        return instance.setParams(**metadata["paramMap"])

    def check_backend(self) -> None:
        """Raises unless the backend in use is the one that saved the stage.

        It matters for a stage that has Keras's objects in a code.pkl.
        """
        _backend.check_in_use(self._backend, f"What is saved in {self._path}")

    def download(self, name: str, destination: Path) -> None:
        spark = self.sparkSession
        try:
            if compat.context_of(spark) is None:
                stage = remote_files.stage_directory(spark, self._path)
                remote_files.download(spark, stage / f"{self._prefix}{name}", destination)
            else:
                hadoop.download_tree(spark, f"{self._path}/{self._prefix}{name}", destination)
        except Exception as error:
            reason = " ".join(str(error).splitlines()[:2])
            raise SparkTFError(f"Cannot read the {name} saved in {self._path}: {reason}") from None

    def read(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="sparktf-") as directory:
            self.download(name, Path(directory, name))
            return Path(directory, name).read_bytes()

    def load_pickles(self, name: str, load: Callable[[bytes], Any] = pickle.loads) -> Any:
        try:
            return load(self._read_pickles(name))
        except (AttributeError, ImportError) as error:
            raise SparkTFError(
                f"The functions in {self._path} need a module, or a version of one, that is not "
                f"here. Install what it was saved with, or make the estimator again. {error}"
            ) from error

    def _read_pickles(self, name: str) -> bytes:
        """Reads a file of pickles, and raises if it holds code from another version of Python.

        That bytecode would crash this one.
        """
        pickles = self.read(name)
        if self._python != _PYTHON and any(each in pickles for each in _CODE_MAKERS):
            raise SparkTFError(
                f"{self._path} holds functions or classes that Python {self._python} saved, which "
                f"Python {_PYTHON} cannot run. Load it with that Python, or make the estimator "
                "again."
            )
        return pickles
