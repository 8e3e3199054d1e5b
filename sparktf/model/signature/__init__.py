"""What a model takes and gives, as plain data. Needs neither Keras nor TensorFlow."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sparktf.columns.arrays import ColumnType
from sparktf.columns.feeds import Feed, Shape, size_of
from sparktf.errors import SparkTFError

# `feature_cols` or `label_cols`.
ColumnSpec = Sequence[str] | Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Output:
    name: str
    shape: Shape
    dtype: str
    # "binary", "categorical" or "sparse" cross-entropy; "elementwise" for other losses whose label
    # has the output's shape; "other"; or "none".
    loss: str = "other"
    logits: bool = False
    ignore_class: int | None = None
    classes: tuple[str, ...] = ()  # where its labels were text


@dataclass(frozen=True)
class Entry:
    """The signature and tags by which to call a SavedModel that sparktf did not write."""

    signature: str
    tags: tuple[str, ...]
    rows: int | None  # 1 if it takes no more in a call


@dataclass(frozen=True)
class Signature:
    features: tuple[Feed, ...]
    # How the tensors are passed: "single", "list", "dict", or "columns" to `preprocess`.
    input_form: str
    outputs: tuple[Output, ...] = ()
    output_form: str = "single"
    unservable: str | None = None  # why the model cannot predict, as for a GAN with no `call`
    widest: int = 1  # the most values that one row takes up at any point inside the model
    is_graph_only: bool = False  # whether it came as a SavedModel, without a Keras model
    entry: Entry | None = None  # in place of the function `serve`
    # For a model with its own `predict` or `predict_step`: the outputs of its `call`.
    as_called: "Signature | None" = None
    is_random: bool = False  # whether it draws random numbers when it predicts
    # "preprocess" if that returns (x, y), or "preprocessor" if the model's own makes the labels.
    label_maker: str | None = None
    takes_any_labels: bool = False  # whether the user's code, and not Keras, reads the labels
    libraries: tuple[str, ...] = ()  # the modules that scoring needs, such as for operations
    trims_padding: bool = False  # whether its backend groups the rows of a call by length
    backend: str = "tensorflow"

    @property
    def for_labels(self) -> "Signature":
        return self.as_called or self

    @property
    def can_be_called(self) -> bool:
        return not self.for_labels.unservable

    @property
    def has_fixed_shapes(self) -> bool:
        ends: list[Any] = [*self.features, *self.outputs]
        return not any(None in each.shape for each in ends)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Signature":
        return cls._from_fields(json.loads(text))

    @classmethod
    def _from_fields(cls, fields: dict[str, Any]) -> "Signature":
        for feed in fields["features"]:
            feed["types"] = [ColumnType(**each) for each in feed.get("types", ())]
        fields["features"] = tuple(Feed(**_tupled(each)) for each in fields["features"])
        fields["outputs"] = tuple(Output(**_tupled(each)) for each in fields["outputs"])
        fields["entry"] = fields.get("entry") and Entry(**_tupled(fields["entry"]))
        fields["as_called"] = fields.get("as_called") and cls._from_fields(fields["as_called"])
        return cls(**_tupled(fields))

    def bound_to(self, feature_cols: ColumnSpec) -> "Signature":
        """Returns the signature of the same model, fed from these columns."""
        names = [feed.name for feed in self.features]
        if self.input_form == "columns":
            given = flat_columns(feature_cols)
            if len(given) != len(names):
                raise SparkTFError(f"`preprocess` takes the columns {names}, not {given}.")
            groups: list[tuple[str, ...]] = [(each,) for each in _by_name_if_possible(given, names)]
        else:
            groups = assign(feature_cols, names, self.input_form, "feature_cols", "input")
        feeds = [
            replace(feed, columns=group, types=feed.types if len(group) == len(feed.types) else ())
            for feed, group in zip(self.features, groups, strict=True)
        ]
        return replace(self, features=tuple(feeds))

    def with_types(self, types: Mapping[str, ColumnType]) -> "Signature":
        feeds = [
            replace(feed, types=tuple(types[name] for name in feed.columns))
            for feed in self.features
        ]
        return replace(self, features=tuple(feeds))

    def with_classes(self, by_output: Sequence[tuple[str, ...]]) -> "Signature":
        pairs = zip(self.outputs, by_output, strict=True)
        return replace(self, outputs=tuple(replace(each, classes=own) for each, own in pairs))

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes of a model with one output whose labels were text. Empty for any other."""
        return self.outputs[0].classes if len(self.outputs) == 1 else ()

    def resolve_task(self, task: str) -> str:
        only = self.outputs[0] if len(self.outputs) == 1 else None
        fixed = only is not None and None not in only.shape and only.dtype != "string"
        is_value = only is not None and fixed and size_of(only.shape) == 1
        is_vector = only is not None and fixed and len(only.shape) == 1
        if task == "auto":
            loss = only.loss if only else None
            if (is_value and loss == "binary") or (is_vector and loss in ("categorical", "sparse")):
                return "classification"
            return "regression" if is_value else "raw"
        fits = {"classification": is_value or is_vector, "regression": is_value, "raw": True}
        if not fits[task]:
            needed = "one value or one vector" if task == "classification" else "one value"
            shapes = {output.name: output.shape for output in self.outputs}
            raise SparkTFError(
                f'task="{task}" needs a model that gives {needed} for each row, and this one gives '
                f'{shapes}. Use task="raw".'
            )
        return task


def flat_columns(spec: ColumnSpec) -> list[str]:
    groups = map(_as_group, spec.values()) if isinstance(spec, Mapping) else [spec]
    return list(dict.fromkeys(column for group in groups for column in group))


def assign(
    spec: ColumnSpec, names: Sequence[str], form: str, param: str, role: str
) -> list[tuple[str, ...]]:
    """Returns the columns for each of a model's inputs or outputs."""
    if isinstance(spec, Mapping):
        if set(spec) != set(names):
            raise SparkTFError(
                f"{param} has the keys {list(spec)}, but the model's {role}s are {list(names)}."
            )
        return [_as_group(spec[name]) for name in names]
    if len(names) == 1:
        return [tuple(spec)]
    if len(spec) != len(names):
        raise SparkTFError(
            f"{param} names {len(spec)} columns, but the model has the {len(names)} {role}s "
            f"{list(names)}. Give one column for each, or a dict from {role} name to columns."
        )
    return [(each,) for each in (_by_name_if_possible(spec, names) if form == "dict" else spec)]


def _by_name_if_possible(given: Sequence[str], names: Sequence[str]) -> Sequence[str]:
    return names if sorted(given) == sorted(names) else given


def _as_group(columns: str | Sequence[str]) -> tuple[str, ...]:
    return (columns,) if isinstance(columns, str) else tuple(columns)


def _tupled(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
