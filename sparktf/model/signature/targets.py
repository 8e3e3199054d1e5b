"""Matches label and weight columns to a model's outputs, and checks their values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparktf.columns import arrays
from sparktf.columns.feeds import Feed, Shape, joined_shape, size_of
from sparktf.columns.labels import TextLabelFeed, check_known
from sparktf.errors import SparkTFError
from sparktf.model.signature import ColumnSpec, Output, Signature, assign
from sparktf.staging.tables import Prepared

_SAME_SHAPE_LOSSES = ("binary", "categorical", "elementwise")


@dataclass(frozen=True)
class Targets:
    labels: tuple[Feed | None, ...]  # None for an output that has no loss
    names: tuple[str, ...]
    form: str
    weights: tuple[Feed, ...] = ()  # one for all outputs, or one for each of `weighted`
    weighted: tuple[str, ...] = ()
    class_weight: Mapping[int, float] | None = None
    padded: tuple[Feed, ...] = ()  # the labels whose rows differ in length

    @property
    def feeds(self) -> list[Feed]:
        return [*filter(None, self.labels), *self.weights]


def plan_targets(
    signature: Signature,
    label_cols: ColumnSpec,
    weight_col: str | Mapping[str, str] | None,
    data: Prepared,
) -> Targets:
    _check_nothing_is_ignored(signature, label_cols, weight_col)
    outputs, form = _outputs(signature, label_cols)
    pads = any(feed.ragged for feed in signature.features) or signature.input_form == "columns"
    labels = {
        output.name: _label_feed(output, columns, data, pads)
        for output, columns in label_columns(signature, label_cols)
    }
    names = tuple(output.name for output in outputs) if labels else ()
    padded = tuple(
        feed for feed in labels.values() if feed.ragged and None in _own_shape(feed.columns, data)
    )
    weighted: tuple[str, ...] = ()
    columns = [weight_col] if isinstance(weight_col, str) and weight_col else []
    if isinstance(weight_col, Mapping):
        if not set(weight_col) <= set(labels):
            raise SparkTFError(
                f"weight_col has the keys {list(weight_col)}, but the outputs that have labels are "
                f"{list(labels)}."
            )
        weighted, columns = tuple(weight_col), list(weight_col.values())
    weights = tuple(_weight_feed(column, data) for column in columns)
    found = tuple(labels.get(name) for name in names)
    return Targets(found, names, form, weights, weighted, padded=padded)


def label_columns(
    signature: Signature, label_cols: ColumnSpec
) -> list[tuple[Output, tuple[str, ...]]]:
    if not label_cols:
        return []
    outputs, form = _outputs(signature, label_cols)
    wanted = [output for output in outputs if output.loss != "none"]
    if not wanted or len(label_cols) == len(outputs):
        wanted = list(outputs)
    if isinstance(label_cols, Mapping) and set(label_cols) < {each.name for each in outputs}:
        wanted = [each for each in outputs if each.name in label_cols]
    groups = assign(label_cols, [each.name for each in wanted], form, "label_cols", "output")
    return list(zip(wanted, groups, strict=True))


def _outputs(signature: Signature, label_cols: ColumnSpec) -> tuple[tuple[Output, ...], str]:
    """Returns the outputs that the labels are arranged as, and their form.

    They are the model's outputs, or else made up from what `label_cols` names.
    """
    outputs = signature.for_labels.outputs
    if outputs and not (signature.takes_any_labels and _are_unrelated(outputs, label_cols)):
        return outputs, signature.for_labels.output_form
    # A custom train_step or compute_loss takes the labels as they are.
    form = "dict" if isinstance(label_cols, Mapping) else "single"
    names = list(label_cols) if form == "dict" else ["label"]
    return tuple(Output(name, (), "float32") for name in names), form


def _are_unrelated(outputs: tuple[Output, ...], label_cols: ColumnSpec) -> bool:
    """Whether the labels cannot be matched to the outputs, as those of a retrieval model."""
    if isinstance(label_cols, Mapping):
        return not set(label_cols) <= {each.name for each in outputs}
    with_loss = sum(each.loss != "none" for each in outputs)
    return len(outputs) > 1 and len(label_cols) not in (len(outputs), with_loss) and with_loss != 1


def _check_nothing_is_ignored(
    signature: Signature, label_cols: ColumnSpec, weight_col: str | Mapping[str, str] | None
) -> None:
    if signature.label_maker == "preprocess" and label_cols:
        raise SparkTFError(
            "`preprocess` returns the labels too, so set label_cols=[]. If it is meant to return "
            "only the model's input, then the model cannot be called on that."
        )
    if signature.label_maker and weight_col:
        raise SparkTFError(
            f"The model's {signature.label_maker} makes the labels, so weight_col would be "
            "ignored. Return (x, y, sample_weight) from `preprocess`, which may call the "
            "preprocessor of a model whose own is None."
        )


def _weight_feed(column: str, data: Prepared) -> Feed:
    shape = _own_shape((column,), data)
    feed = Feed("weight_col", (column,), "float32", shape, ragged=None in shape)
    check_feed(feed, data)
    return feed


def check_feed(feed: Feed, data: Prepared) -> None:
    """Raises what a worker would raise on meeting the worst of these rows."""
    feed.check_types(data.types)
    feed.fitted_shape([data.profiles[name].extents for name in feed.columns])
    if feed.dtype != "string":
        for name in feed.columns:
            arrays.cast(data.profiles[name].samples, feed.dtype, name)
            if data.profiles[name].has_nulls:
                arrays.check_takes_nulls(feed.dtype, name)


def _label_feed(output: Output, columns: tuple[str, ...], data: Prepared, pads: bool) -> Feed:
    if output.classes and data.profiles[columns[0]].texts:
        return _text_label_feed(output, columns[0], data)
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
    whole = all(data.types[name].is_integer for name in columns)
    floating = "float64" if output.dtype == "float64" else "float32"
    dtype = "int64" if whole and not known else floating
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
    advice = "Number the classes from 0, for example with StringIndexer, or cast them to text."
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


def _text_label_feed(output: Output, column: str, data: Prepared) -> Feed:
    check_known(data.profiles[column].texts, output.classes, f"Column {column!r}")
    shape, dtype = ((), "int64") if output.loss == "sparse" else (output.shape, "float32")
    name = f"the label of {output.name}"
    return TextLabelFeed(name, (column,), dtype, shape, classes=output.classes)


def _own_shape(columns: tuple[str, ...], data: Prepared) -> Shape:
    return joined_shape(columns, [data.profiles[name].extents for name in columns])
