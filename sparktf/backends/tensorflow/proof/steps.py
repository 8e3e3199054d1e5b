"""Traces a model's steps to describe them, and leaves the model and the process as they were."""

import re
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow import gpus, seeding
from sparktf.backends.tensorflow.isolation import in_own_thread
from sparktf.backends.tensorflow.patches import tracing as patches
from sparktf.backends.tensorflow.patches.replacing import together
from sparktf.backends.tensorflow.patches.steps import step_of
from sparktf.backends.tensorflow.proof import attributes
from sparktf.backends.tensorflow.proof.description import ATTRIBUTES, Description, Fact, summary_of
from sparktf.backends.tensorflow.proof.operations import Operations
from sparktf.backends.tensorflow.settings import Settings
from sparktf.backends.tensorflow.signature import graphs, own_methods, preprocessor, tensors
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.copying.memento import Memento
from sparktf.model import state_access
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import is_a, is_legacy
from sparktf.model.reachable import reachable

_Function = Callable[[Any], Any]


def describe(
    model: keras.Model,
    batches: BatchSpecs,
    preprocess: Preprocess | None = None,
    chosen: Settings | None = None,
) -> Description:
    """Describes the steps that `batches` has arguments for, under the `chosen` settings if any."""
    return in_own_thread(partial(_describe, model, batches, preprocess), is_legacy(model), chosen)


def are_shown_alike(model: keras.Model, copy: keras.Model, batches: BatchSpecs) -> bool:
    """Whether the traces show all that the model's steps do, and the copy's are the same."""
    own = describe(model, batches)
    return own.shows_all and own.difference(describe(copy, batches)) is None


def _functions(model: keras.Model, preprocess: Preprocess | None) -> dict[str, _Function]:
    predict = own_methods.predictor_of(model)
    functions: dict[str, _Function] = {
        "train_step": step_of(model, training=True),
        "test_step": step_of(model, training=False),
        "predict": lambda x: predict(preprocessor.inputs_for(model, x)),
    }
    if preprocess is not None:
        functions["preprocess"] = tensors.in_graph(preprocess)
        functions["augmentation"] = tensors.in_graph(preprocess, training=True)
    return functions


def _describe(
    model: keras.Model, batches: BatchSpecs, preprocess: Preprocess | None
) -> Description:
    parts, values, shows_all = {}, {}, True
    ignored = set(map(id, _running_totals(model)))
    with leaving_no_trace(model, preprocess) as made:
        for name, function in _functions(model, preprocess).items():
            if name not in batches.specs:
                continue
            try:
                traced = _trace(function, batches.specs[name])
            except Exception as error:  # as when a step is written for run_eagerly
                reason = f"{type(error).__name__}: {last_words(error)}"
                parts[name], shows_all = (
                    [Fact("untraced", [], f"a call that raises {reason}")],
                    False,
                )
                continue
            operations = Operations(traced)
            parts[name] = operations.facts
            shows_all = shows_all and not graphs.calls_python(traced)
            ignored.update(map(id, made))
            for at, variable in enumerate(operations.variables):
                is_seed = variable.dtype.is_integer and "seed" in variable.name
                if id(variable) not in ignored and not is_seed:
                    ignored.add(id(variable))
                    values[f"{name} {at}"] = _value_of(variable)
    if not shows_all:
        parts[ATTRIBUTES] = attributes.facts_of(model, "evaluating")
    return Description(parts, values)


@contextmanager
def leaving_no_trace(model: keras.Model, preprocess: Any) -> Iterator[list[tf.Variable]]:
    """Undoes afterwards what tracing does to the model, and yields the variables that it makes.

    A first trace builds layers, metrics and optimizers, and runs the user's Python.
    """
    memento = Memento([model, preprocess])
    try:
        with (
            seeding.seeded_for_a_while(0, is_legacy(model)),
            warnings.catch_warnings(),
            patches.without_cached_traces(),
            patches.as_if_without_gpus(),
            gpus.without_cudnn(model),
            together(map(patches.abridged_updates, _stock_optimizer_classes(model))),
            patches.throwaway_variables() as made,
        ):
            warnings.simplefilter("ignore")  # the real step gives them again
            yield made
    finally:
        memento.restore()


def _stock_optimizer_classes(model: keras.Model) -> set[type]:
    kinds = {type(each) for each in reachable(model) if is_a(each, "Optimizer")}
    return {each for each in kinds if is_keras_own(each) and "update_step" in vars(each)}


def _trace(function: _Function, spec: Any) -> graphs.Traced:
    def tensors_only(data: Any) -> Any:
        result = function(data)
        return tf.nest.map_structure(lambda each: each if tf.is_tensor(each) else None, result)

    return tf.function(tensors_only, autograph=False).get_concrete_function(spec)


def _running_totals(model: keras.Model) -> list[tf.Variable]:
    metrics = [each for each in reachable(model) if is_a(each, "Metric")]
    return [state_access.backend_variable(each) for metric in metrics for each in metric.variables]


def _value_of(variable: tf.Variable) -> Fact:
    return Fact(*summary_of(np.asarray(variable.read_value())), variable.name.rpartition(":")[0])


def last_words(error: Exception) -> str:
    """Returns the part of an error's message that names the layer and the cause.

    Keras puts the layer before the cause, and the arguments after it.
    """
    text = re.sub(r"\x1b\[\d+m", "", str(error).partition("Arguments received")[0])
    return textwrap.shorten(text.rpartition("Exception encountered when calling ")[2], 400)
