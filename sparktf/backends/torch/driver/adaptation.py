"""Adapts Normalization and Discretization, each to the input that it really gets."""

from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import keras
from pyspark.sql import SparkSession

from sparktf.adapting import job
from sparktf.adapting.choosing import summary_for
from sparktf.backends.torch.arrays import Preprocess
from sparktf.backends.torch.driver import functions, refusals
from sparktf.backends.torch.observing import Calls, observed_calls, observed_columns
from sparktf.backends.torch.scoring.task_function import TaskFunction
from sparktf.backends.torch.signature.trial import Trial
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model import adaptable
from sparktf.model.adaptable import State
from sparktf.model.signature import Signature

_BY_ITSELF = "Call sparktf.adapt(layer, frame, columns) before the fit."


def observer_of_columns(
    spark: SparkSession, layers: Mapping[str, keras.Layer], signature: Signature
) -> tuple[TaskFunction, list[tuple[keras.Layer, Any]]]:
    """Returns the function with which tasks observe the inputs of layers that each get one feed.

    Also returns each layer with the shape of its input.
    """
    refusals.check_layers(dict(layers))
    inputs = [SimpleNamespace(shape=(None, *feed.shape)) for feed in signature.features]
    function = functions.shared(spark, observed_columns, signature)
    return function, list(zip(layers.values(), inputs, strict=True))


def find_states(
    spark: SparkSession,
    rows: TablePass,
    load: Callable[[], keras.Model],
    preprocess: Preprocess | None,
    trial: Trial,
) -> dict[int, State]:
    """Finds the state of each layer that lacks one, in passes over the rows.

    `load` gives the model as the user gave it. A layer whose input comes from another such layer
    waits for a later pass.
    """
    if not trial.signature.can_be_called:
        raise SparkTFError(f"adapt=True needs a model that can be called. {_BY_ITSELF}")
    states: dict[int, State] = {}
    while len(states) < len(layers := adaptable.without_state(model := load())):
        adaptable.give_states(model, dict(enumerate(map(adaptable.stand_in, layers))) | states)
        waiting = [layer for at, layer in enumerate(layers) if at not in states]
        calls = Calls(model, waiting, trial.probe.inputs)
        ready = [
            layer for layer in waiting if calls.inputs[id(layer)] and not calls.is_later(layer)
        ]
        if not ready:
            raise SparkTFError(
                f"adapt=True cannot adapt {adaptable.described(waiting[0], model)}: the model does "
                f"not call it when it predicts, or its input depends on itself. {_BY_ITSELF}"
            )
        summaries = []
        for layer in ready:
            given = SimpleNamespace(shape=(None, *calls.inputs[id(layer)][0].shape[1:]))
            summaries.append(summary_for(layer, adaptable.described(layer, model), given))
        observe = partial(observed_calls, model, ready, trial.signature, preprocess)
        function = functions.shared(spark, observe, trial.signature)
        for layer, state in zip(
            ready, job.find_states(spark, rows, function, summaries), strict=True
        ):
            states[layers.index(layer)] = state
    return states
