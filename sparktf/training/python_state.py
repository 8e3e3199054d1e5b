"""Checkpoints what a model and its callbacks keep in Python, and not in the model's variables.

Each attribute that has changed is stored by itself, as plain data or else as a pickle. A pickle
refers by name to the layers, variables and the like that exist once `on_train_begin` has run, so
a resumed fit links it to its own. What has not changed is left out, so a resumed run may be given
another patience.
"""

import io
import pickle
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import IO, Any

import cloudpickle
import keras
import numpy as np

from sparktf.copying.keras_objects import is_tracking_collection, is_tracking_proxy
from sparktf.copying.memento import derives_from, objects_within
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import is_a
from sparktf.training import holders
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.holders import Holder
from sparktf.training.plain_data import is_plain

_MODEL, _IN_PLACE = "model", "in place"
_PARTS_OF_TORCH = "Module", "Optimizer", "LRScheduler", "GradScaler"


class UnsavableError(Exception):
    """Says what a checkpoint would lack."""


class PythonState:
    def __init__(self, model: keras.Model, callbacks: Mapping[str, Any], history: Any) -> None:
        """Notes the state as given. `callbacks` are by name, and the `history` is left out."""
        self._roots, self._history = {_MODEL: model, **callbacks}, history
        self._known: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._holders: dict[str, Holder] = {}
        self._begun: dict[str, dict[str, Any]] = {}
        # As given, and at the beginning. Each is by the address of an object and an attribute.
        self._digests: list[dict[tuple[int, str], int | None]] = []
        self._as_given = self._name_objects()  # kept, so that no other object gets their ids
        self._note_digests()

    def begin(self) -> None:
        """Notes the objects that exist now. Call it after `on_train_begin`, also to resume."""
        if len(self._roots) > 1:  # without callbacks, nothing can have changed
            self._name_objects()
            self._note_digests()
        self._begun = {name: holder.read() for name, holder in self._holders.items()}

    def add_to(self, checkpoint: Checkpoint) -> None:
        """Adds what has changed to a checkpoint, or raises an UnsavableError."""
        for each in objects_within(list(self._roots.values()), [self._history]):
            if id(each) not in self._names and _is_part(each):
                raise UnsavableError(f"a {type(each).__name__} that was made during the fit")
        in_place = checkpoint.values[_IN_PLACE] = []
        for name, holder in self._holders.items():
            plain, pickled = {}, {}
            for attribute, value in self._changes(holder):
                is_same = attribute in self._begun[name] and value is self._begun[name][attribute]
                if is_same and (contents := holders.contents_of(value)) is not None:
                    value = contents
                    in_place.append([name, attribute])
                if is_plain(value):
                    plain[attribute] = value
                else:
                    _Pickler(buffer := io.BytesIO(), self._names).dump(value)
                    pickled[attribute] = buffer.getvalue()
            if plain:
                checkpoint.values[name] = plain
            if pickled:
                checkpoint.extras[name] = pickle.dumps(pickled)

    def restore(self, checkpoint: Checkpoint) -> None:
        in_place, pickles = checkpoint.values.get(_IN_PLACE, []), checkpoint.pickles
        for name, holder in self._holders.items():
            values, begun = dict(checkpoint.values.get(name, {})), self._begun[name]
            pickled = pickle.loads(pickles[name]) if name in pickles else {}
            for attribute, content in pickled.items():
                values[attribute] = _Unpickler(io.BytesIO(content), self._known).load()
            for attribute in begun.keys() - values.keys():
                if np.isscalar(begun[attribute]):  # `on_epoch_begin` may have run once more
                    holder.write(attribute, begun[attribute])
            for attribute, value in values.items():
                if [name, attribute] in in_place and attribute in begun:
                    holders.refill(begun[attribute], value)
                    value = begun[attribute]
                holder.write(attribute, value)

    def _name_objects(self) -> list[Any]:
        """Names the objects that exist now, as "model Dense 0" or the like, and returns them."""
        self._known, self._names, self._holders = {}, {}, {}
        seen: list[Any] = []
        for root_name, root in self._roots.items():
            others = [self._history, *(x for x in self._roots.values() if x is not root)]
            found, counts = list(objects_within(root, [*others, *seen])), Counter[str]()
            seen += found
            by_id = {id(x.owner): x for x in holders.holders_among(found, root_name == _MODEL)}
            shared = [each for each in found if id(each) not in by_id and _is_shared(each)]
            for each in [*(holder.owner for holder in by_id.values()), *shared]:
                kind = getattr(each, "__name__", "") if callable(each) else ""
                kind = kind or type(each).__name__
                name = root_name if each is root else f"{root_name} {kind} {counts[kind]}"
                counts[kind] += 1
                self._known[name], self._names[id(each)] = each, name
                if id(each) in by_id:
                    self._holders[name] = by_id[id(each)]
        return seen

    def _note_digests(self) -> None:
        digests = {}
        for holder in self._holders.values():
            for attribute, value in holder.read().items():
                digests[id(holder.owner), attribute] = self._digest(value)
        self._digests.append(digests)

    def _changes(self, holder: Holder) -> Iterator[tuple[str, Any]]:
        """Yields the attributes that differ from those given, or from those at the beginning."""
        for attribute, value in holder.read().items():
            digest = self._digest(value)
            if digest is None:  # such as an open file, which `on_train_begin` makes anew
                if isinstance(value, Iterator) and not hasattr(value, "write"):
                    raise UnsavableError(f"the position of the iterator {attribute!r}")
                continue
            if any(each.get((id(holder.owner), attribute)) != digest for each in self._digests):
                yield attribute, value

    def _digest(self, value: Any) -> int | None:
        """Returns a checksum of what a value holds, or None if it cannot be pickled."""
        checksum = _Checksum()
        with suppress(Exception):
            _Pickler(checksum, self._names, by_address=True).dump(value)
            return checksum.value
        return None


def _is_part(value: object) -> bool:
    """Tells whether a checkpoint can only refer to such an object, and not bring it back."""
    kind: Any = type(value)
    is_of_torch = any(derives_from(kind, "torch", each) for each in _PARTS_OF_TORCH)
    is_compilation = kind.__name__ == "SerializableDict"
    is_keras_part = is_a(value, "Layer", "Loss", "Metric", "Optimizer")
    return is_keras_part or is_of_torch or is_compilation or holders.is_backend_variable(value)


def _is_shared(value: object) -> bool:
    """Tells whether a pickle should refer to such an object, and hold no copy."""
    is_code = callable(value) or isinstance(value, ModuleType)
    return is_code or _is_part(value) or is_a(value, "KerasTensor")


class _Checksum:
    value = 0

    def write(self, content: Any) -> None:
        self.value = zlib.crc32(content, self.value)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: Any, names: Mapping[int, str], by_address: bool = False) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._names, self._by_address = names, by_address

    def persistent_id(self, value: Any) -> Any:
        if id(value) not in self._names:
            return None
        return id(value) if self._by_address else self._names[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, io.IOBase):  # cloudpickle would copy what a file holds
            raise pickle.PicklingError
        kind: Any = type(value)
        if is_keras_own(kind) or is_tracking_proxy(kind) or is_tracking_collection(kind):
            for plain in (list, dict, set):  # Keras's own kinds of these cannot be unpickled
                if isinstance(value, plain):
                    return plain, (plain(value),)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], known: Mapping[str, Any]) -> None:
        super().__init__(file)
        self._known = known

    def persistent_load(self, name: str) -> Any:
        if name not in self._known:
            raise SparkTFError(
                f"The checkpoint refers to {name!r}, which this fit lacks. Resume with the model "
                "and the callbacks that the run began with, or choose another run_id."
            )
        return self._known[name]
