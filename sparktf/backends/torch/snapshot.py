"""Objects as they were at one moment, in a file from which any process can make copies.

It is a file of `torch.save`, whose pickle has Keras's objects and PyTorch's modules attribute by
attribute, and the user's code by value. Saved files name the function below.
"""

import copyreg
import pickle
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch
from torch.utils.hooks import RemovableHandle

from sparktf.backends.torch.internals import hooks_of
from sparktf.backends.torch.split.tensors import Split, Term
from sparktf.copying.keras_pickling import KerasPickler, KerasUnpickler
from sparktf.copying.own_classes import OwnClasses
from sparktf.errors import SparkTFError


def write(objects: Any, path: Path, what: str, left_out: Collection[Any] = ()) -> OwnClasses:
    """Saves `objects` to `path`, and returns the user's classes that the file has copies of.

    `what` names the objects in errors. The tensors in `left_out` come back without values.
    """
    with suppress(Exception):  # a module's code may name something that cannot be sent
        return _write(objects, path, left_out, whole_modules=True)
    try:
        return _write(objects, path, left_out, whole_modules=False)
    except Exception as error:
        raise SparkTFError(
            f"Cannot copy {what}: {type(error).__name__}: {error}. It must not hold or refer to a "
            "SparkSession, a DataFrame or an open file."
        ) from error


def read(path: Path, device: Any, own_classes: Mapping[str, type] | None = None) -> Any:
    """Loads new copies of the saved objects. On a CPU, tensors take memory only once used."""

    class Unpickler(KerasUnpickler):
        def __init__(self, file: IO[bytes], **_: Any) -> None:
            super().__init__(file, own_classes or {})

    # Hooks are held by number, so one that is added here must not get that of a copied one.
    RemovableHandle.next_id = max(RemovableHandle.next_id, time.time_ns())
    module = SimpleNamespace(Unpickler=Unpickler, __name__=__name__)
    try:
        return torch.load(path, device, module, weights_only=False, mmap=True)
    except (AttributeError, ImportError) as error:
        raise SparkTFError(
            f"The model needs a module, or a version of one, that is not here. {error}"
        ) from error


def _write(objects: Any, path: Path, left_out: Collection[Any], whole_modules: bool) -> OwnClasses:
    classes, valueless = dict[str, type](), set(map(id, left_out))

    class Pickler(KerasPickler):
        def __init__(self, file: IO[bytes], protocol: int) -> None:
            super().__init__(file, whole_modules)
            self.classes = classes

        def reducer_override(self, value: Any) -> Any:
            kind = type(value)
            if id(value) in valueless:
                return _parameter_like, (value.new_zeros(()), value.shape, value.requires_grad)
            if issubclass(kind, Split):  # left over from the last step
                is_whole = kind is Term and value.part_of.is_complete
                return (torch.clone, (value.own,)) if is_whole else (type(None), ())
            if issubclass(kind, torch.nn.Parameter) and any(hooks := hooks_of(value)):
                return *value.__reduce_ex__(pickle.HIGHEST_PROTOCOL), hooks, None, None, _add_hooks
            if issubclass(kind, torch.nn.Module) and not issubclass(kind, torch.jit.ScriptModule):
                return self.by_attributes(value)
            if issubclass(kind, torch.optim.Optimizer):  # it would drop its hooks and attributes
                return copyreg.__newobj__, (kind,), vars(value)  # type: ignore[attr-defined]
            return super().reducer_override(value)

    module = SimpleNamespace(Pickler=Pickler, __name__=__name__)
    torch.save(objects, path, module, pickle.HIGHEST_PROTOCOL)
    return OwnClasses(classes)


def _add_hooks(tensor: torch.Tensor, hooks: list[list[Any]]) -> None:
    """Registers a tensor's hooks again, since PyTorch leaves them out of a pickle."""
    was = tensor.requires_grad
    tensor.requires_grad_(True)
    for hook in hooks[0]:
        tensor.register_hook(hook)
    for hook in hooks[1]:
        tensor.register_post_accumulate_grad_hook(hook)
    tensor.requires_grad_(was)


def _parameter_like(like: torch.Tensor, shape: Any, requires_grad: bool) -> torch.nn.Parameter:
    return torch.nn.Parameter(like.new_empty(shape), requires_grad)


class Snapshot:
    """Objects that are saved in a temporary file, which lives as long as this object does."""

    def __init__(self, fill: Callable[[IO[bytes]], Any] = lambda file: None) -> None:
        directory = tempfile.mkdtemp(prefix="sparktf-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self.path, self.own_classes = Path(directory, "objects.pt"), OwnClasses()
        with self.path.open("w+b") as file:
            fill(file)

    @classmethod
    def of(cls, objects: Any, what: str) -> "Snapshot":
        snapshot = cls()
        snapshot.own_classes = write(objects, snapshot.path, what)
        return snapshot

    @classmethod
    def from_bytes(cls, content: bytes) -> "Snapshot":
        return cls(lambda file: file.write(content))

    def load(self, device: Any = "cpu", with_own_classes: bool = False) -> Any:
        return read(self.path, device, self.own_classes.unchanged() if with_own_classes else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot.from_bytes, (self.path.read_bytes(),)
