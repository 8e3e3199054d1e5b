"""Completes a signature by running the model on a few rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import keras
import numpy as np
import torch

from sparktf._options import has_parameter
from sparktf.backends.torch import arrays, generators
from sparktf.backends.torch.arrays import Preprocess, Values
from sparktf.backends.torch.network import Probe, as_tensors, flat_predictions, predicted, to_numpy
from sparktf.backends.torch.signature.trace import Trace
from sparktf.columns.feeds import Feed
from sparktf.copying.memento import objects_within
from sparktf.errors import SparkTFError
from sparktf.model import masks
from sparktf.model.keras_internals import all_layers
from sparktf.model.libraries import overrides
from sparktf.model.signature import Signature
from sparktf.model.signature.outputs import describe_outputs

_ROWS = 4


class CallError(SparkTFError):
    """The model cannot be called on what a signature gives it."""


@dataclass(frozen=True)
class Trial:
    signature: Signature
    values: Values  # the rows that were tried
    probe: Probe  # without outputs
    digest: str = ""  # of what the model computes


def first_that_works(
    load: Callable[[], keras.Model],
    candidates: Iterable[Signature],
    preprocess: Preprocess | None = None,
    sample: Values | None = None,
) -> Trial:
    """Tries the candidates in order, and returns the trial of the first that the model accepts.

    `load` gives a new copy of the model, since a failed call can leave it half built. With
    `preprocess` there must be a `sample` of rows on which that works.
    """
    failures = []
    for candidate in candidates:
        model, candidate = load(), replace(candidate, backend="torch")
        reads_labels = overrides(model, "compute_loss") or overrides(model, "train_step")
        candidate = replace(candidate, takes_any_labels=reads_labels, unservable=None)
        try:
            with keras.device("cpu"), generators.untouched(seed=0):
                if preprocess and sample:
                    return _with_preprocess(model, candidate, preprocess, sample)
                return _with_invented_rows(model, candidate)
        except CallError as error:
            failures.append(error)
    raise failures[0]


def uncalled(candidate: Signature, error: CallError, sample: Values | None) -> Trial:
    """Returns a trial without outputs, for a model that only its own steps can run, as a GAN."""
    signature = replace(candidate, backend="torch", unservable=str(error), takes_any_labels=True)
    return Trial(signature, sample or [], Probe(None))


def _with_invented_rows(model: keras.Model, candidate: Signature) -> Trial:
    for feed in candidate.features:
        if feed.dtype == "string":
            raise SparkTFError(
                f"{list(feed.columns)} hold strings or bytes, which no model on PyTorch can take. "
                "Tokenize or decode them in `preprocess`, or index them with StringIndexer."
            )
    features = candidate.features
    dense = replace(candidate, features=tuple(replace(feed, ragged=False) for feed in features))
    varies = [None in feed.shape for feed in features]
    if not any(varies):
        rows = [np.ones([_ROWS, *(n or 0 for n in feed.shape)], feed.dtype) for feed in features]
        inputs = arrays.model_input(dense, rows, None)
        return _tried(model, dense, rows, inputs, inputs)[0]
    mask = next((at for at, feed in enumerate(features) if feed.name.endswith("mask")), None)
    trials, failures = [], []
    for length, longer in masks.TRIED_LENGTHS:  # it may need fewer positions, or more
        inputs = [([_ROWS, *(n or length for n in x.shape)], x.dtype) for x in features]
        short = masks.varied_rows(
            inputs,
            mask,
            lambda rows: flat_predictions(model, arrays.model_input(dense, rows, None)),
        )
        long = [_padded(*each, longer - length) for each in zip(short, features, strict=True)]
        try:
            both = (arrays.model_input(dense, each, None) for each in (short, long))
            trials.append(_tried(model, dense, short, *both))
        except CallError as error:
            failures.append(error)
    if not trials:
        raise failures[-1]
    is_masked = (masks.may_mask(model) or mask is not None) and all(each for _, each in trials)
    feeds = [replace(x, ragged=is_masked and y) for x, y in zip(features, varies, strict=True)]
    trial = trials[-1][0]
    return replace(trial, signature=replace(trial.signature, features=tuple(feeds)))


def _padded(rows: np.ndarray, feed: Feed, amount: int) -> np.ndarray:
    return np.pad(rows, [(0, 0), *((0, 0 if size else amount) for size in feed.shape)])


def _with_preprocess(
    model: keras.Model, candidate: Signature, preprocess: Preprocess, sample: Values
) -> Trial:
    """Tries the model on what `preprocess` gives, and raises if padding changes its results.

    For that, the shortest row is tried beside the longest, and alone.
    """
    order = np.argsort(arrays.sizes(sample), kind="stable")
    chosen = order[np.linspace(0, len(order) - 1, _ROWS).astype(int)]
    values = [each[chosen] for each in sample]
    _check_is_repeatable(candidate, values, preprocess)
    alone, together = (
        arrays.model_input(candidate, [each[rows] for each in values], preprocess)
        for rows in ([0] * _ROWS, slice(None))
    )
    trial, ignores_padding = _tried(model, candidate, values, alone, together)
    if not ignores_padding:
        raise SparkTFError(
            "`preprocess` pads the rows of a batch to its longest, and the model does not mask the "
            "padding, so a row's result would depend on its neighbours. Mask it, or pad to one "
            f"fixed length. {masks.advice(model) or ''}".rstrip()
        )
    pads = arrays.shapes_of(alone) != arrays.shapes_of(together)
    return replace(trial, signature=replace(trial.signature, trims_padding=pads))


def _check_is_repeatable(signature: Signature, values: Values, preprocess: Preprocess) -> None:
    def result(training: bool, seed: int) -> list[np.ndarray]:
        with generators.untouched(seed):
            return list(
                keras.tree.flatten(arrays.preprocessed(signature, values, preprocess, training))
            )

    if not _are_equal(result(False, 1), result(False, 2)):
        raise SparkTFError(
            "`preprocess` draws random numbers when it scores, so it would distort validation and "
            "predictions. Give it a parameter `training`, and augment only where that is true."
        )
    holds_layers = any(
        isinstance(x, keras.random.SeedGenerator) for x in objects_within(preprocess)
    )
    if not holds_layers and not _are_equal(result(True, 1), result(True, 1)):
        raise SparkTFError(
            "`preprocess` draws from a generator of its own, which neither other workers nor a "
            "resumed fit could follow. Draw with the functions of np.random, random or torch."
        )


def _are_equal(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
    return all(map(partial(np.array_equal, equal_nan=True), first, second))


def _tried(
    model: keras.Model, candidate: Signature, values: Values, short: Any, long: Any
) -> tuple[Trial, bool]:
    """Runs the model to describe its outputs, and also tells whether it ignores padding.

    The inputs `short` and `long` differ in their padding at most.
    """
    called = None
    if overrides(model, "predict_step"):
        stock = partial(keras.Model.predict_step, model)
        called = _described(model, candidate, lambda x: stock((x,)), short, long)[0]
    signature, digest = _described(model, candidate, partial(predicted, model), short, long)
    if called and [x.shape for x in called.outputs] != [x.shape for x in signature.outputs]:
        outputs = [replace(x, loss="none", logits=False) for x in signature.outputs]
        signature = replace(signature, outputs=tuple(outputs))
    if not overrides(model, "predict_step"):
        _check_modules_stop_training(model, short)
    first, again = (flat_predictions(model, short) for _ in range(2))
    is_random, ignores_padding = not _are_equal(first, again), True
    if arrays.shapes_of(short) != arrays.shapes_of(long) and not is_random:
        padded, same = (
            flat_predictions(model, long),
            1 if candidate.input_form == "columns" else None,
        )
        ignores_padding = masks.agree(model, [x[:same] for x in first], [x[:same] for x in padded])
    signature = replace(signature, as_called=called, is_random=is_random)
    return Trial(signature, values, Probe.like(short), digest), ignores_padding


def _check_modules_stop_training(model: keras.Model, inputs: Any) -> None:
    """Raises if the model's torch modules would behave as in training when it predicts.

    Keras keeps a torch module in training mode unless it is called with training=False.
    """
    has_modules = any(isinstance(x, keras.layers.TorchModuleWrapper) for x in all_layers(model))
    if not has_modules or has_parameter(model.call, "training"):
        return

    def result(**mode: bool) -> list[np.ndarray]:
        with torch.no_grad(), generators.untouched(seed=0):
            return list(map(to_numpy, keras.tree.flatten(model(as_tensors(inputs), **mode))))

    if not masks.agree(model, result(training=False), result()):
        raise SparkTFError(
            f"Give {type(model).__name__}.call a parameter `training=None`. Without one, Keras "
            "leaves its torch modules in training mode when it validates and predicts, with their "
            "dropout on and BatchNorm on the statistics of the batch."
        )


def _described(
    model: keras.Model, candidate: Signature, call: Callable[[Any], Any], short: Any, long: Any
) -> tuple[Signature, str]:
    found, is_padded = [], arrays.shapes_of(short) != arrays.shapes_of(long)
    for inputs in [short, long] if is_padded else [long]:
        tensors = as_tensors(inputs)
        try:
            with torch.no_grad():
                if not all(each.built for each in [model, *model.layers]):
                    call(tensors)  # building is not part of what it computes
                with Trace(tensors) as trace:
                    result = call(tensors)
            if any(len(x) != _ROWS for x in keras.tree.flatten(result) if getattr(x, "ndim", 0)):
                raise ValueError("it does not give a result for each row")
        except Exception as error:
            given = (
                "what `preprocess` returns" if candidate.input_form == "columns" else "its columns"
            )
            described = arrays.map_arrays(lambda x: f"{x.dtype}{list(x.shape)}", inputs)
            raise CallError(
                f"The model cannot be called on {given}, {described}. "
                f"{type(error).__name__}: {error}"
            ) from error
        outputs, form = describe_outputs(model, result, trace.is_squashed)
        found.append(outputs)
    merged = [
        replace(
            one,
            shape=tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)),
            dtype=one.dtype.replace("bfloat16", "float32"),
        )
        for one, other in zip(found[0], found[-1], strict=True)
    ]
    signature = replace(candidate, outputs=tuple(merged), output_form=form, widest=trace.widest)
    return signature, trace.digest
