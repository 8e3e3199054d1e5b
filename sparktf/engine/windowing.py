"""What a fit or an evaluation does differently with `window`: its examples are not its rows."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace

from sparktf.batches.loading import Layout
from sparktf.columns.arrays import ColumnType
from sparktf.columns.feeds import Shape, size_of
from sparktf.columns.profile import Profile
from sparktf.engine.request import FitRequest, Request
from sparktf.errors import SparkTFError, counted
from sparktf.model.signature import ColumnSpec, Output, Signature, flat_columns
from sparktf.model.signature.targets import Targets, label_columns, plan_targets
from sparktf.staging.tables import Prepared, Table
from sparktf.windows.boundaries import Boundaries
from sparktf.windows.cutting import View, stacked_columns
from sparktf.windows.loading import WindowLayout
from sparktf.windows.spec import WindowSpec
from sparktf.windows.staging import StagedSeries
from sparktf.windows.starts import Examples
from sparktf.windows.tables import Windows, WindowTable

_LOG = logging.getLogger("sparktf")


def check(request: Request, types: Mapping[str, ColumnType]) -> None:
    """Refuses what cannot work with `window`, before a row is read."""
    if (spec := request.window_spec) is None:
        return
    Boundaries.of(spec.series, types)
    if request.reader != "arrow":
        raise SparkTFError('With `window`, sparktf stages and reads the rows. Use reader="arrow".')
    for name in request.weight_cols:
        if types[name].depth:
            raise SparkTFError(
                f"With `window`, weight_col takes one number for each row, and {name!r} has arrays."
            )
    if spec.horizon == 1:
        return
    for name in flat_columns(request.label_cols):
        if types[name].dtype == "string":
            raise SparkTFError(
                f"The labels in {name!r} are text, which needs a horizon of 1. For a longer one, "
                "number them with StringIndexer."
            )
    if isinstance(request, FitRequest) and request.class_weight:
        raise SparkTFError(
            "class_weight needs one class for each example, and so a horizon of 1. Compute the "
            "weights in Spark and pass them as weight_col."
        )


def check_inputs(signature: Signature, request: Request) -> None:
    """Refuses a model whose inputs do not take a window's rows along their first axis."""
    if spec := request.window_spec:
        for feed in signature.features:
            spec.check_input(feed)


def examples(data: Prepared, request: Request, has_preprocess: bool) -> Prepared:
    """Finds the windows in staged series. Other rows are examples as they are."""
    if not isinstance(data, StagedSeries):
        return data
    spec = request.window_spec
    assert spec is not None
    fraction = request.validation_split if isinstance(request, FitRequest) else None
    flags = data.flags.with_ends_held_out(fraction) if fraction else data.flags
    found = _found(replace(data, flags=flags), spec, request)
    inputs, labels = _views(spec, request, has_preprocess)
    row_bytes = max(1, sum(_row_bytes(each, data.rows) for each in data.profiles.values()))
    training, validation = WindowTable.of(data.training, found.training, inputs, row_bytes), None
    if data.beside is not None:
        try:
            starts = _found(data.beside, spec, request).training
        except SparkTFError as error:
            raise SparkTFError(f"In validation_data: {error}") from None
        validation = WindowTable.of(data.beside.training, starts, inputs, row_bytes)
    elif fraction or request.validation_col:
        _check_both_sides(found, spec, request, fraction)
        validation = training.of_starts(found.validation)
    own = {each.name: getattr(data, each.name) for each in fields(Prepared)}
    # Examples that are read together share their rows.
    own |= {"training": training, "validation": validation, "block_rows": spec.length}
    own |= {"row_profiles": data.profiles, "staged_rows": data.rows, "peeking": found.peeking}
    return Windows(**own, labels=labels).seen_through(inputs)


def targets(signature: Signature, request: Request, data: Prepared) -> Targets:
    """Matches the labels and weights to the outputs, and gives weights a shape that Keras takes."""
    if not isinstance(data, Windows):
        return plan_targets(signature, request.label_cols, request.weight_col, data)
    labelled = []
    for output, columns in label_columns(signature, request.label_cols):
        _check_horizon(output, columns, data)
        labelled.append(output)
    found = plan_targets(signature, request.label_cols, request.weight_col, data.for_targets)
    groups = [[each for each in labelled if each.name == name] for name in found.weighted]
    weights = [
        replace(feed, shape=_weight_shape(outputs, data.labels.steps))
        for feed, outputs in zip(found.weights, groups or [labelled], strict=False)
    ]
    return replace(found, weights=tuple(weights))


def _check_horizon(output: Output, columns: Sequence[str], data: Windows) -> None:
    if output.loss != "elementwise" or any(data.types[name].depth for name in columns):
        return
    values = data.labels.steps * len(columns)
    if None not in output.shape and size_of(output.shape) != values:
        raise SparkTFError(
            f'With "horizon": {data.labels.steps} in `window`, {list(columns)} give an example '
            f"{counted(values, 'label')}, but the output {output.name!r} has the shape "
            f"{output.shape}. Change one of the two."
        )


def _weight_shape(outputs: Sequence[Output], horizon: int) -> Shape:
    """Gives each step of the horizon a weight if each has a loss, and else the example one."""
    # Keras's losses take the mean over an output's last axis.
    losses = {each.shape[:-1] for each in outputs}
    rank = max(map(len, losses), default=0)
    if rank and all(len(shape) == rank and shape[0] in (horizon, None) for shape in losses):
        return (horizon, *[1] * (rank - 1))
    return (1,) * rank


def layout(
    signature: Signature, planned: Targets, data: Prepared, request: Request, cache_bytes: int
) -> Layout:
    if not isinstance(data, Windows):
        return Layout.of([*signature.features, *planned.feeds], data)
    # Without shuffling, each worker has a slice of every batch, and so needs the others' rows too.
    is_sliced = isinstance(request, FitRequest) and not request.shuffle
    spread = request.resources.num_workers if is_sliced else 1
    return WindowLayout.of_windows(signature.features, planned, data, cache_bytes, spread)


def to_adapt_on(data: Prepared, request: FitRequest) -> Table:
    """Gives the training examples, less those with an input from the validation period."""
    if not (isinstance(data, Windows) and request.adapt):
        return data.training
    starts = data.training.starts - data.peeking
    if not starts.count:
        raise SparkTFError(
            f"Every training window has a row that {request.validation_col!r} marks, so adapt=True "
            "would learn from the validation period. Mark only the end of each series."
        )
    return data.training.of_starts(starts)


def _row_bytes(profile: Profile, rows: int) -> float:
    """Estimates what a row takes in a window, in which a sparse Vector is dense."""
    return 8 * profile.extents[0][1] if profile.sparse else profile.size / rows


def _views(spec: WindowSpec, request: Request, has_preprocess: bool) -> tuple[View, View]:
    """Gives the view of the inputs, and that of the labels and weights."""
    selection = request.selection
    stacked = frozenset() if has_preprocess else _stacked(request.feature_cols)
    inputs = View(selection.features, 0, spec.length, stacked)
    names = tuple(dict.fromkeys(selection.targets))
    if not request.label_cols:
        return inputs, View(names, 0, spec.length)
    stacked = _stacked(request.label_cols)
    return inputs, View(names, spec.length, spec.horizon, stacked, has_axis=spec.horizon > 1)


def _stacked(columns: ColumnSpec) -> frozenset[str]:
    groups = columns.values() if isinstance(columns, Mapping) else [columns]
    return stacked_columns(each for each in groups if not isinstance(each, str))


def _found(data: StagedSeries, spec: WindowSpec, request: Request) -> Examples:
    horizon = spec.horizon if request.label_cols else 0
    found = Examples.among(data.flags, spec.length, horizon, spec.stride)
    if found.longest < spec.length + horizon:
        gaps = spec.series.every is not None
        keys = '"by" and "every"' if gaps else '"by"'
        raise SparkTFError(
            f"Every series is too short: a window with its labels takes {spec.length + horizon:,} "
            f"rows{' without a gap' * gaps}, and the most that a series has is {found.longest:,}. "
            f"For example, the one that begins with {data.first_row} has "
            f"{data.flags.first_stretch():,}. Check {keys} in `window`, "
            'or lower "length" or "horizon".'
        )
    count = found.training.count + found.validation.count
    _LOG.info("Found %s in %s.", counted(count, "window"), counted(data.rows, "row"))
    if found.incomplete:
        if not count:
            raise SparkTFError("Every window has a missing value, so there is nothing to work on.")
        _LOG.warning("Left out %s with missing values.", counted(found.incomplete, "window"))
    return found


def _check_both_sides(
    found: Examples, spec: WindowSpec, request: Request, fraction: float | None
) -> None:
    if found.training.count and found.validation.count:
        return
    how = f"validation_col {request.validation_col!r}"
    if fraction:
        how = f"validation_split={fraction}, which takes the end of each series,"
    if found.training.count:
        raise SparkTFError(
            f"{how} leaves no window to validate on: one needs all its labels, "
            f"{counted(spec.horizon, 'row')}, to be held out. Hold out more rows of each series."
        )
    raise SparkTFError(
        f"{how} leaves no window to train on: one needs {counted(spec.length, 'row')}, and then "
        f"{spec.horizon:,} that are not held out. Hold out fewer rows of each series."
    )
