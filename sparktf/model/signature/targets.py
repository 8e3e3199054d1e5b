"""Matches label and weight columns to a model's outputs, and checks their values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparktf.columns import arrays
from sparktf.columns.feeds import Feed, Shape, joined_shape, size_of
from sparktf.errors import SparkTFError
from sparktf.model.signature import ColumnSpec, Output, Signature, assign
from sparktf.staging.tables import Prepared

_SAME_SHAPE_LOSSES = ("binary", "categorical", "elementwise")


@dataclass(frozen=True)
class Targets:
    labels: tuple[Feed | None, ...]  # None for an output that has no loss
    names: tuple[str, ...]
    form: str
    weight: Feed | None = None
    class_weight: Mapping[int, float] | None = None
    padded: tuple[Feed, ...] = ()  # the labels whose rows differ in length

    @property
    def feeds(self) -> list[Feed]:
        return [feed for feed in (*self.labels, self.weight) if feed is not None]


def plan_targets(
    signature: Signature,
    label_cols: ColumnSpec,
    weight_col: str | None,
    class_weight: Mapping[int, float] | None,
    data: Prepared,
) -> Targets:
    outputs, form = signature.outputs, signature.output_form
    if not outputs:  # a custom train_step takes the labels as they are
        form = "dict" if isinstance(label_cols, Mapping) else "single"
        names = list(label_cols) if form == "dict" else ["label"]
        outputs = tuple(Output(name, (), "float32") for name in names)
    labels: dict[str, Feed] = {}
    if label_cols:
        wanted = [output for output in outputs if output.loss != "none"]
        if not wanted or len(label_cols) == len(outputs):
            wanted = list(outputs)
        groups = assign(label_cols, [each.name for each in wanted], form, "label_cols", "output")
        pads = any(feed.ragged for feed in signature.features) or signature.input_form == "columns"
        for output, columns in zip(wanted, groups, strict=True):
            labels[output.name] = _label_feed(output, columns, data, pads)
    if class_weight:
        _check_class_weight(list(labels.values()))
    weight = None
    if weight_col:
        shape = _own_shape((weight_col,), data)
        weight = Feed("weight_col", (weight_col,), "float32", shape, ragged=None in shape)
        check_feed(weight, data)
    kept = outputs if labels else ()
    found = tuple(labels.get(output.name) for output in kept)
    padded = tuple(
        feed for feed in labels.values() if feed.ragged and None in _own_shape(feed.columns, data)
    )
    return Targets(found, tuple(each.name for each in kept), form, weight, class_weight, padded)


def check_feed(feed: Feed, data: Prepared) -> None:
    """Raises what a worker would raise on meeting the worst of these rows."""
    feed.check_types(data.types)
    feed.fitted_shape([data.profiles[name].extents for name in feed.columns])
    if feed.dtype != "string":
        for name in feed.columns:
            arrays.cast(data.profiles[name].samples, feed.dtype, name)


def _label_feed(output: Output, columns: tuple[str, ...], data: Prepared, pads: bool) -> Feed:
    own = _own_shape(columns, data)
    if output.loss == "categorical" and size_of(own) == 1 and size_of(output.shape) > 1:
        raise SparkTFError(
            f"Column {columns[0]!r} holds one number for each row, but categorical cross-entropy "
            f"takes one-hot labels of shape {output.shape}. Use sparse_categorical_crossentropy."
        )
    known = output.loss in _SAME_SHAPE_LOSSES
    same_size = (
        None not in own and None not in output.shape and size_of(own) == size_of(output.shape)
    )
    shape = output.shape if known or same_size else data.open_shape(columns, own)
    if output.loss == "sparse":
        shape = output.shape[:-1]
    whole = all(data.types[name].dtype.startswith(("int", "uint")) for name in columns)
    dtype = (
        "int64" if whole and not known else "float64" if output.dtype == "float64" else "float32"
    )
    feed = Feed(f"the label of {output.name}", columns, dtype, shape)
    feed = replace(feed, ragged=pads and None in shape)
    check_feed(feed, data)
    for name in columns:
        _check_range(output, name, data)
    return feed


def _check_range(output: Output, column: str, data: Prepared) -> None:
    profile = data.profiles[column]
    if profile.low is None or profile.high is None:
        return
    found = f"The labels in column {column!r} range from {profile.low:g} to {profile.high:g}"
    advice = "Number the classes from 0, for example with StringIndexer."
    if output.loss == "binary" and not 0 <= profile.low <= profile.high <= 1:
        raise SparkTFError(f"{found}, but binary cross-entropy takes 0 to 1. {advice}")
    units = output.shape[-1] if output.shape else None
    if output.loss != "sparse" or units is None:
        return
    if profile.fraction is not None:
        raise SparkTFError(
            f"Column {column!r} holds {profile.fraction:g}, which is no class index."
        )
    if any(
        end != output.ignore_class and not 0 <= end < units for end in (profile.low, profile.high)
    ):
        raise SparkTFError(
            f"{found}, but the model's {units} units take 0 to {units - 1}. {advice}"
        )


def _check_class_weight(labels: list[Feed]) -> None:
    if len(labels) != 1 or len(labels[0].shape) > 1 or labels[0].ragged:
        raise SparkTFError(
            "class_weight needs one class for each row, in a model with one output. Compute the "
            "weights in Spark and pass them as weight_col."
        )


def _own_shape(columns: tuple[str, ...], data: Prepared) -> Shape:
    return joined_shape(columns, [data.profiles[name].extents for name in columns])
