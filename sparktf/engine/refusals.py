"""What a fit refuses from its Params and its columns' types alone, before a row is read."""

from collections.abc import Mapping
from dataclasses import replace

import keras

from sparktf.columns.arrays import ColumnType
from sparktf.engine import windowing
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.errors import SparkTFError
from sparktf.model import keras_settings
from sparktf.model.libraries import is_a
from sparktf.model.signature import candidates

Types = Mapping[str, ColumnType]


def within_keras_limits(request: FitRequest) -> FitRequest:
    """Caps the epochs at the limit in `keras.config`, and raises if that limits the steps.

    Keras sets those limits on every fit, in the versions that have them.
    """
    limits = {name: read() for name, (read, _) in keras_settings.accessors().items()}
    if limits.get("max_steps_per_epoch"):
        raise SparkTFError(
            "keras.config.max_steps_per_epoch() is set, which sparktf does not follow. Set it to "
            "None, and use steps_per_epoch."
        )
    return replace(request, epochs=min(request.epochs, limits.get("max_epochs") or request.epochs))


def check_combination(request: FitRequest) -> None:
    if request.model is None:
        raise SparkTFError(
            "Set `model` to a compiled Keras model or to a function that builds one."
        )
    if request.config and is_a(request.model, "Model"):
        raise SparkTFError("`config` has no effect on a finished model. Make `model` a function.")
    if request.resources.least_workers > request.resources.num_workers:
        raise SparkTFError(
            f"min_workers={request.resources.min_workers} is above "
            f"num_workers={request.resources.num_workers}, the most that the fit may use. Lower "
            "min_workers, or raise num_workers."
        )
    if request.validation_split and request.validation_col:
        raise SparkTFError("Set validation_split or validation_col, not both.")
    if request.validation_data is not None and (request.validation_split or request.validation_col):
        raise SparkTFError("With validation_data, leave out validation_split and validation_col.")
    if request.class_weight and request.weight_col:
        raise SparkTFError(
            "Set class_weight or weight_col, not both. Multiply the class weights into the column."
        )


def check_feature_types(request: FitRequest, model: keras.Model, types: Types) -> None:
    if request.preprocess:
        return
    declared = candidates.declared_signature(model, request.feature_cols)
    if declared:
        windowing.check_inputs(declared, request)
        for feed in declared.features:
            feed.check_types(types)


def check_validation_types(request: FitRequest, rows: Rows, types: Types) -> None:
    if request.validation_data is None:
        return
    try:
        found = rows.beside(request.validation_data).types(request.selection)
    except SparkTFError as error:
        raise SparkTFError(
            f"In validation_data: {error} A Pipeline's earlier stages do not transform it; "
            "there, use validation_col."
        ) from None
    for name, own in types.items():
        if not own.is_like(found[name]):
            raise SparkTFError(
                f"Column {name!r} has another type in validation_data than in the training "
                "rows. Cast it to the same."
            )
