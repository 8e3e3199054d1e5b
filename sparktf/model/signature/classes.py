"""Gives the outputs whose labels are text their classes."""

from dataclasses import replace

from sparktf.columns.feeds import size_of
from sparktf.columns.labels import listed
from sparktf.columns.profile import MOST_CLASSES
from sparktf.errors import SparkTFError
from sparktf.model.signature import ColumnSpec, Output, Signature
from sparktf.model.signature.targets import label_columns
from sparktf.staging.tables import Prepared


def with_classes(
    signature: Signature, label_cols: ColumnSpec, data: Prepared, earlier: Signature | None
) -> Signature:
    """Returns the signature with the classes of each output whose labels are text.

    A model that is trained further keeps the classes of its `earlier` signature.
    """
    # By position, since Keras may name a rebuilt model's outputs otherwise.
    pairs = zip(
        signature.for_labels.outputs, earlier.for_labels.outputs if earlier else (), strict=False
    )
    classes = {output.name: before.classes for output, before in pairs}
    for output, columns in label_columns(signature, label_cols):
        if not any(data.profiles[name].texts for name in columns):
            continue
        _check_classifies(output, columns)
        if earlier and not classes.get(output.name):
            raise SparkTFError(
                f"Column {columns[0]!r} holds text, but this model was trained on class indices. "
                "Give it the same indices again."
            )
        classes[output.name] = classes.get(output.name) or _found(output, columns[0], data)
    return _given(signature, classes)


def _given(signature: Signature, classes: dict[str, tuple[str, ...]]) -> Signature:
    """Returns the signature with these classes on the outputs of their names.

    An output that a model's own `predict` has made into something else has no loss, and gets none.
    """
    outputs = [
        each
        if signature.as_called and each.loss == "none"
        else replace(each, classes=classes.get(each.name, ()))
        for each in signature.outputs
    ]
    as_called = signature.as_called and _given(signature.as_called, classes)
    return replace(signature, outputs=tuple(outputs), as_called=as_called)


def _check_classifies(output: Output, columns: tuple[str, ...]) -> None:
    is_flat = len(output.shape) <= 1 and None not in output.shape
    is_binary = output.loss == "binary" and size_of(output.shape) == 1
    if len(columns) > 1 or not (
        is_flat and (is_binary or output.loss in ("sparse", "categorical"))
    ):
        raise SparkTFError(
            f"The labels in {list(columns)} hold strings. Text labels need one column, and an "
            "output with one unit and binary cross-entropy, or with a unit for each class and "
            "sparse or categorical cross-entropy. Cast numbers to double."
        )


def _found(output: Output, column: str, data: Prepared) -> tuple[str, ...]:
    texts = data.profiles[column].texts
    if len(texts) > MOST_CLASSES:
        raise SparkTFError(
            f"Column {column!r} has more than {MOST_CLASSES:,} different labels. Number them with "
            "StringIndexer."
        )
    classes = tuple(sorted(texts - data.foreign_labels.get(column, frozenset())))
    expected = 2 if output.loss == "binary" else size_of(output.shape)
    if len(classes) != expected:
        raise SparkTFError(
            f"Column {column!r} has {len(classes)} classes, {listed(classes)}, but the model's "
            f"output is for {expected}. Give it a unit for each class, or correct the labels."
        )
    return classes
