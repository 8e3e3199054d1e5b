"""Works out a model's signature on the driver, by matching columns to inputs and trying it."""

import sys
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import keras
import numpy as np

from sparktf.backends.torch import arrays, generators
from sparktf.backends.torch.arrays import Preprocess, Values
from sparktf.backends.torch.signature import trial
from sparktf.backends.torch.signature.trial import CallError, Trial
from sparktf.columns.arrays import Columns, row_count, take
from sparktf.columns.failing_rows import Failure, by_halves
from sparktf.copying.memento import objects_within
from sparktf.errors import SparkTFError
from sparktf.model.libraries import overrides
from sparktf.model.signature import ColumnSpec, Signature, candidates, flat_columns
from sparktf.model.signature.targets import check_feed
from sparktf.model.users_code import is_users_module
from sparktf.staging.tables import Prepared

_SAMPLE_ROWS = 32
# What the code of a saved model imports, besides the user's own libraries.
_OWN_LIBRARIES = ("keras", "cloudpickle", "packaging", "pyarrow")


def plan_training(
    load: Callable[[], keras.Model],
    feature_cols: ColumnSpec,
    preprocess: Preprocess | None,
    data: Prepared,
    earlier: Signature | None,
) -> Trial:
    model, sample = load(), None
    if earlier and earlier.features:
        found = [earlier.bound_to(feature_cols)]
    elif preprocess:
        names = flat_columns(feature_cols)
        feeds = [candidates.own_feed(name, (name,), data, own_type=True) for name in names]
        found = [Signature(tuple(feeds), "columns")]
    else:
        declared = candidates.declared_signature(model, feature_cols)
        found = [declared] if declared else list(candidates.guesses(model, feature_cols, data))
    found = [each.with_types(data.types) for each in found]
    if preprocess:
        parts = range(len(data.training.parts))
        first = next(x for part in parts for x in data.training.read_part(part) if row_count(x))
        found, sample = _for_preprocess(model, found[0], preprocess, first)
    try:
        tried = trial.first_that_works(load, found, preprocess, sample)
    except CallError as error:
        if not overrides(model, "train_step"):
            raise
        tried = trial.uncalled(found[0], error, sample)
    for feed in tried.signature.features:
        candidates.check_mask_survives(model, feed, data)
        check_feed(feed, data)
        candidates.check_ids_survive(model, feed, data)
    return _with_libraries(tried, [model, preprocess])


def plan_trained(
    load: Callable[[], keras.Model],
    feature_cols: ColumnSpec,
    preprocess: Preprocess | None,
    columns: Signature | None,
    rows: Columns | None,
) -> Trial:
    """Works out the signature of a model that was trained elsewhere.

    `columns` and `rows` are what `preprocess` takes.
    """
    model, sample = load(), None
    candidate = columns or candidates.declared_signature(model, feature_cols)
    candidate = candidate or candidates.as_built(model, feature_cols)
    if candidate is None:
        raise SparkTFError(
            "This model does not state its inputs. Wrap it as keras.Model(inputs, model(inputs)), "
            "where `inputs` are keras.Input objects, or give it a `preprocess`."
        )
    found = [candidate]
    if preprocess and rows:
        found, sample = _for_preprocess(model, candidate, preprocess, rows)
    tried = trial.first_that_works(load, found, preprocess, sample)
    return _with_libraries(tried, [model, preprocess])


def _for_preprocess(
    model: keras.Model, signature: Signature, preprocess: Preprocess, columns: Columns
) -> tuple[list[Signature], Values]:
    """Gives the ways to read the result of `preprocess`, and some rows on which it works."""

    def run(rows: np.ndarray) -> Any:
        values = arrays.converted(signature, take(columns, rows))
        return arrays.preprocessed(signature, values, preprocess)

    with keras.device("cpu"), generators.untouched():
        outcomes = list(by_halves(run, np.arange(min(row_count(columns), _SAMPLE_ROWS))))
    worked = [each for each in outcomes if not isinstance(each, Failure)]
    if not worked:
        assert isinstance(outcomes[0], Failure)
        raise SparkTFError(
            "`preprocess` fails on every row that it has tried, such as the first, "
            f"{outcomes[0].described(columns)}. On PyTorch it gets a dict of NumPy arrays."
        )
    found = candidates.with_or_without_labels(model, signature, worked[0][1])
    rows = np.concatenate([rows for rows, _ in worked])
    return found, arrays.converted(signature, take(columns, rows))


def _with_libraries(tried: Trial, objects: list[Any]) -> Trial:
    """Notes the installed packages that `objects` use, for the requirements of a served model."""
    found = set(_OWN_LIBRARIES)
    for each in objects_within(objects):
        kind = each if isinstance(each, type) else type(each)
        name = each.__name__ if kind is ModuleType else kind.__module__
        found.add(str(name).partition(".")[0])
    names = sorted(found - sys.stdlib_module_names - {"sparktf"})
    libraries = tuple(name for name in names if not is_users_module(name))
    return replace(tried, signature=replace(tried.signature, libraries=libraries))
