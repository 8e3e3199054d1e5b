"""The part of a model that leads up to one of its layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras

from sparktf.errors import SparkTFError
from sparktf.model import keras_internals
from sparktf.model.keras_versions import declared_input, stated_inputs
from sparktf.model.libraries import library_of


@dataclass(frozen=True)
class Part:
    model: keras.Model
    names: list[str]  # of the whole model's inputs
    kept: list[int]  # the positions of those that the part needs

    @classmethod
    def up_to(cls, whole: keras.Model, name: str) -> "Part":
        outputs = _outputs(whole, name)
        needed, declared = keras_internals.inputs_behind(outputs), declared_input(whole)
        is_dict = isinstance(declared, Mapping)
        named = dict(declared) if is_dict else {each.name: each for each in stated_inputs(whole)}
        kept = [at for at, each in enumerate(named.values()) if id(each) in needed]
        used = {key: each for key, each in named.items() if id(each) in needed}
        inputs = used if is_dict else _unwrapped(list(used.values()))
        return cls(library_of(whole).Model(inputs, _unwrapped(outputs)), list(named), kept)

    def fed_by(self, columns: Any, preprocess: Any, selected: Any) -> tuple[Any, Any]:
        """Returns the part's columns and `preprocess`, given those of the whole model.

        `selected(select, preprocess, columns)` calls `preprocess` as its backend does.
        """
        if preprocess is None:
            return self.select_columns(columns), None
        return columns, partial(selected, replace(self, model=None).select_inputs, preprocess)

    def select_inputs(self, given: Any) -> Any:
        """Returns the tensors that the part takes, given those for all of the model's inputs."""
        if isinstance(given, Mapping):
            return {key: value for key, value in given.items() if key in self.kept_names}
        is_for_all = isinstance(given, list | tuple) and len(given) == len(self.names)
        return _unwrapped([given[at] for at in self.kept]) if is_for_all else given

    def select_columns(self, columns: Any) -> Any:
        """Returns the columns that the part takes, given those for the whole model.

        Columns that were named for the part alone stay as they are.
        """
        if isinstance(columns, Mapping):
            return self.select_inputs(columns)
        if sorted(columns) == sorted(self.names):
            return [name for name in columns if name in self.kept_names]
        is_for_all = len(columns) == len(self.names) > 1
        return [columns[at] for at in self.kept] if is_for_all else columns

    @property
    def kept_names(self) -> list[str]:
        return [self.names[at] for at in self.kept]


def _outputs(whole: keras.Model, name: str) -> list[Any]:
    if not stated_inputs(whole):
        raise SparkTFError(
            "`output` needs a functional or Sequential model. Of a subclassed one, wrap the part "
            "itself, as in KerasModel(model=network.encoder)."
        )
    layers = {each.name: each for each in whole.layers}
    if name not in layers:
        raise SparkTFError(f"The model has no layer {name!r}. Its layers are {list(layers)}.")
    uses = keras_internals.outputs_within(whole, layers[name])
    if len(uses) > 1:
        raise SparkTFError(
            f"The model uses {name!r} {len(uses)} times, so it has no one output. Wrap that layer "
            "in a keras.Model of its own."
        )
    return list(keras.tree.flatten(uses[0]))


def _unwrapped(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else list(values)
